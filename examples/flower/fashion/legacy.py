"""The same federation on `flwr.server.strategy` and `NumPyClient`.

To run it, name `fashion.legacy:server` and `fashion.legacy:client` in pyproject.toml.
"""

from flwr.client import ClientApp, NumPyClient
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerApp, ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg

from fashion import task
from fedwarden import RemoteGuard
from fedwarden_flower import GuardedLegacyStrategy, screen_properties

NAMES = list(task.initial())


class Client(NumPyClient):
    def __init__(self, context):
        self.partition = context.node_config["partition-id"]

    def fit(self, parameters, config):
        trained, count = task.train(dict(zip(NAMES, parameters, strict=True)), self.partition)
        return list(trained.values()), count, {}

    def get_properties(self, config):
        return screen_properties(config, task.images(self.partition))


def evaluate(server_round, parameters, config):
    print(f"Test accuracy: {task.accuracy(dict(zip(NAMES, parameters, strict=True))):.3f}")


def server_fn(context):
    config = context.run_config
    strategy = FedAvg(
        min_fit_clients=task.NODES,
        min_available_clients=task.NODES,
        fraction_evaluate=0.0,
        evaluate_fn=evaluate,
        initial_parameters=ndarrays_to_parameters(list(task.initial().values())),
    )
    if config["defended"]:
        bookmark = "~/.fedwarden/flower.json"
        guard = RemoteGuard(config["detector"], federation="flower", bookmark=bookmark)
        strategy = GuardedLegacyStrategy(strategy, guard, names=NAMES, screen=config["screen"])
    return ServerAppComponents(strategy=strategy, config=ServerConfig(config["rounds"]))


server = ServerApp(server_fn=server_fn)
client = ClientApp(client_fn=lambda context: Client(context).to_client())
