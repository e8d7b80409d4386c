"""A server's work in one round of Flower: with its own FedAvg, and with that wrapped by ours."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

from flwr import common, server
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.task_identity import TaskIdentity

from benchmarks.interfaces.cases import Case, Peer
from benchmarks.interfaces.updates import EXAMPLES, Round
from fedwarden import LocalGuard
from fedwarden.tensors import Arrays
from fedwarden_flower import GuardedLegacyStrategy, GuardedStrategy

_FIRST_NODE = 100


class MessageRound:
    """The nodes' replies, made once. It is also the grid that lists those nodes."""

    def __init__(self, round_: Round) -> None:
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
        self._model, self._replies = _record(round_.base), {}
        for node, update in enumerate(round_.updates, _FIRST_NODE):
            metrics = MetricRecord({"num-examples": EXAMPLES, "loss": 1.0})
            content = RecordDict({"arrays": _record(update.weights), "metrics": metrics})
            self._replies[node] = Message(content, reply_to=Message(RecordDict(), node, "train"))
        self.fedavg = Peer("Flower's FedAvg", partial(self.play, FedAvg()))

    def get_node_ids(self) -> list[int]:
        return list(self._replies)

    def play(self, strategy: Any) -> ArrayRecord:
        strategy.configure_train(1, self._model, ConfigRecord(), self)
        return strategy.aggregate_train(1, self._replies.values())[0]


class LegacyRound:
    def __init__(self, round_: Round) -> None:
        self._model, self._clients = _parameters(round_.base), server.SimpleClientManager()
        self._results, done = [], common.Status(common.Code.OK, "")
        for update in round_.updates:
            self._clients.register(client := SimpleNamespace(cid=update.client_id))
            result = common.FitRes(done, _parameters(update.weights), EXAMPLES, {})
            self._results.append((client, result))
        self.fedavg = Peer("Flower's legacy FedAvg", partial(self.play, server.strategy.FedAvg()))

    def play(self, strategy: Any) -> common.Parameters:
        strategy.configure_fit(1, self._model, self._clients)
        return strategy.aggregate_fit(1, self._results, [])[0]


def wrappers(round_: Round, messages: MessageRound) -> Iterator[Case]:
    yield Case(
        "`GuardedStrategy`",
        partial(messages.play, GuardedStrategy(FedAvg(), LocalGuard())),
        lambda record: round_.is_average(record.to_numpy_ndarrays()),
        messages.fedavg,
    )
    legacy, inner = LegacyRound(round_), server.strategy.FedAvg()
    yield Case(
        "`GuardedLegacyStrategy`",
        partial(legacy.play, GuardedLegacyStrategy(inner, LocalGuard(), names=round_.base)),
        lambda parameters: round_.is_average(common.parameters_to_ndarrays(parameters)),
        legacy.fedavg,
    )


def _record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def _parameters(arrays: Arrays) -> common.Parameters:
    return common.ndarrays_to_parameters(list(arrays.values()))
