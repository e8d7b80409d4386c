"""Flower's own server loops, for both APIs, with the nodes in the test's process."""

from dataclasses import dataclass, field

import numpy as np
from flwr import common, server, serverapp
from flwr.app import Array, ArrayRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.server.client_proxy import ClientProxy
from flwr.supercore.task_identity import TaskIdentity

from fedwarden_flower import (
    SCREEN_ACTION,
    GuardedLegacyStrategy,
    GuardedStrategy,
    screen_properties,
    screen_reply,
)

_OK = common.Status(common.Code.OK, "")
_FIRST_ID = 100  # Flower keeps 1 for the SuperLink.


@dataclass
class Node:
    """`step` maps the global model to this node's. A tensor given as bytes is sent as it is."""

    step: object
    count: int = 100
    images: object = None
    metrics: dict = field(default_factory=dict)
    configs: list = field(default_factory=list)
    """The config of each round in which it trained."""
    evaluations: int = 0
    absence: object = None
    """Makes the SuperLink's reply to a message, for a node of the Message API that has gone."""

    def train(self, model, config):
        self.configs.append(dict(config))
        return {
            name: value if isinstance(value, bytes) else common.ndarray_to_bytes(np.asarray(value))
            for name, value in self.step(model).items()
        }


class MessageApi:
    """Nodes are given by name. `run` returns the last model and each round's metrics."""

    strategies = serverapp.strategy

    def __init__(self):
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1

    def inner(self, kind, model, *, sample=2, fraction=1.0, **options):
        options |= {"min_available_nodes": sample, "min_train_nodes": sample}
        return getattr(self.strategies, kind)(fraction_train=fraction, **options)

    def wrap(self, inner, guard, nodes, model, **options):
        names = dict(enumerate(nodes, _FIRST_ID))
        return GuardedStrategy(inner, guard, client_id=names.get, **options)

    def run(self, strategy, nodes, model, rounds=1):
        initial = ArrayRecord({name: Array(array) for name, array in model.items()})
        result = strategy.start(Grid(list(nodes.values())), initial, rounds)
        arrays = {name: array.numpy() for name, array in (result.arrays or initial).items()}
        return arrays, [dict(metrics) for metrics in result.train_metrics_clientapp.values()]


class Grid:
    def __init__(self, nodes):
        self._nodes = dict(enumerate(nodes, _FIRST_ID))

    def get_node_ids(self):
        return list(self._nodes)

    def send_and_receive(self, messages, timeout=None):
        return [self._answer(message, message.metadata.dst_node_id) for message in messages]

    def _answer(self, message, node):
        if absence := self._nodes[node].absence:
            return absence(message)
        try:
            return _client_app(self._nodes[node])(message, Context(1, node, {}, RecordDict(), {}))
        except Exception as error:
            return Message(Error(2, repr(error)), reply_to=message)


def _client_app(node):
    app = ClientApp()

    @app.train()
    def train(message, context):
        model = {name: array.numpy() for name, array in message.content["arrays"].items()}
        blobs = node.train(model, message.content["config"])
        arrays = ArrayRecord({k: Array("", (), "numpy.ndarray", v) for k, v in blobs.items()})
        count = {} if node.count is None else {"num-examples": node.count}
        metrics = MetricRecord(count | node.metrics)
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        node.evaluations += 1
        metrics = MetricRecord({"num-examples": node.count or 0, **node.metrics})
        return Message(RecordDict({"metrics": metrics}), reply_to=message)

    @app.query(SCREEN_ACTION)
    def screen(message, context):
        return screen_reply(message, node.images)

    return app


class LegacyApi:
    strategies = server.strategy

    def inner(self, kind, model, *, sample=2, fraction=1.0, **options):
        options |= {"min_available_clients": sample, "min_fit_clients": sample}
        initial = common.ndarrays_to_parameters(list(model.values()))
        strategy = getattr(self.strategies, kind)
        return strategy(fraction_fit=fraction, initial_parameters=initial, **options)

    def wrap(self, inner, guard, nodes, model, **options):
        return GuardedLegacyStrategy(inner, guard, names=model, **options)

    def run(self, strategy, nodes, model, rounds=1):
        manager = server.SimpleClientManager()
        for name, node in nodes.items():
            manager.register(_Proxy(name, node, list(model)))
        loop = server.Server(client_manager=manager, strategy=strategy)
        # Python 3.11.7 now and then fails to parse .npy headers in two threads at once.
        loop.set_max_workers(1)
        history, _ = loop.fit(rounds, timeout=None)
        metrics = {}
        for key, series in history.metrics_distributed_fit.items():
            for number, value in series:
                metrics.setdefault(number, {})[key] = value
        arrays = dict(zip(model, common.parameters_to_ndarrays(loop.parameters), strict=True))
        return arrays, [metrics[number] for number in sorted(metrics)]


class _Proxy(ClientProxy):
    get_parameters = reconnect = None

    def __init__(self, cid, node, names):
        super().__init__(cid)
        self._node, self._names = node, names

    def fit(self, ins, timeout, group_id):
        model = dict(zip(self._names, common.parameters_to_ndarrays(ins.parameters), strict=True))
        blobs = list(self._node.train(model, ins.config).values())
        parameters = common.Parameters(blobs, "numpy.ndarray")
        return common.FitRes(_OK, parameters, self._node.count, self._node.metrics)

    def evaluate(self, ins, timeout, group_id):
        self._node.evaluations += 1
        return common.EvaluateRes(_OK, 1.0, self._node.count, {})

    def get_properties(self, ins, timeout, group_id):
        return common.GetPropertiesRes(_OK, screen_properties(ins.config, self._node.images))
