"""A ServerApp of the Message API, with its strategy wrapped."""

from flwr.app import Array, ArrayRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from fashion import task
from fedwarden import RemoteGuard
from fedwarden_flower import GuardedStrategy

app = ServerApp()


@app.main()
def main(grid, context):
    config = context.run_config
    strategy = FedAvg(min_train_nodes=task.NODES, fraction_evaluate=0.0)
    if config["defended"]:
        bookmark = "~/.fedwarden/flower.json"
        guard = RemoteGuard(config["detector"], federation="flower", bookmark=bookmark)
        strategy = GuardedStrategy(strategy, guard, screen=config["screen"])

    initial = ArrayRecord({name: Array(array) for name, array in task.initial().items()})
    arrays = strategy.start(grid, initial, num_rounds=config["rounds"]).arrays
    model = {name: array.numpy() for name, array in arrays.items()}
    print(f"Test accuracy: {task.accuracy(model):.3f}")
