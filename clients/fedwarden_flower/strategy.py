"""The wrapper for strategies of the Message API, `flwr.serverapp.strategy`."""

import logging
from collections.abc import Callable, Collection, Iterable
from typing import Any, cast

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedwarden import Guard, InputError
from fedwarden.gate import Gate
from fedwarden.tensors import Arrays
from fedwarden_flower.handover import Handover, read_arrays
from fedwarden_flower.replies import ReplyFormat, as_record, blobs
from fedwarden_flower.roster import Answers, Roster, node_names
from fedwarden_flower.screening import RECORD, SCREEN_ACTION

_log = logging.getLogger("flwr")


class GuardedStrategy(Strategy):
    """Samples only eligible nodes, and gives `strategy` only accepted, clipped updates.

    Args:
        strategy: Any strategy whose replies hold whole trained weights.
        guard: A `RemoteGuard` or a `LocalGuard`.
        screen: Ask each node for its Waffle embedding before it first trains in this run.
        screen_timeout: Seconds to wait for the embeddings.
        average_unreviewed: With the detector unreachable, average the well-formed updates
            instead of keeping the previous model.
        buffers: As in `Guard.judge`.
        client_id: The guard's name for a node id. By default, its key's fingerprint.
    """

    def __init__(
        self,
        strategy: Strategy,
        guard: Guard,
        *,
        screen: bool = False,
        screen_timeout: float = 600.0,
        average_unreviewed: bool = False,
        buffers: Collection[str] = (),
        client_id: Callable[[int], str] | None = None,
    ) -> None:
        if not isinstance(strategy, Strategy):
            raise InputError(
                f"GuardedStrategy wraps a flwr.serverapp.strategy.Strategy; got {strategy!r}. "
                "For flwr.server.strategy, use GuardedLegacyStrategy."
            )
        self.strategy = strategy
        self._gate = Gate(guard, _log, buffers=buffers, average_unreviewed=average_unreviewed)
        self._roster = Roster(self._gate, screen)
        self._screen_timeout, self._client_id = screen_timeout, client_id
        self._format = ReplyFormat(
            self._setting("arrayrecord_key", "arrays"),
            self._setting("weighted_by_key", "num-examples"),
        )
        self._names: dict[int, str] = {}
        self._base: Arrays = {}

    def summary(self) -> None:
        guard, inner = type(self._gate.guard).__name__, type(self.strategy).__name__
        _log.info("\t├──> fedwarden: a %s reviews the updates for %s", guard, inner)
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._base = read_arrays(blobs(arrays))
        self._roster.begin_round()
        view = self._view(grid, "min_train_nodes")
        return self._sendable(self.strategy.configure_train(server_round, arrays, config, view))

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        answers, errors = _split(replies)
        # A round without updates still counts if nodes are kept out: it brings their trial nearer.
        if not answers and not self._roster.kept_out:
            return self.strategy.aggregate_train(server_round, errors)
        names = [self._names[reply.metadata.src_node_id] for reply in answers]
        updates = self._format.updates(names, answers)
        decision = self._gate.decide(self._base, updates)
        counts = {**decision.counts, "fedwarden-excluded": self._roster.kept_out}
        if not decision.merged:
            return None, MetricRecord({**counts})
        handover = Handover(self._base, updates, decision)
        merged = [
            self._format.rewritten(
                answers[names.index(name)], handover.clipped(name), handover.weight(name)
            )
            for name in decision.merged
        ]
        arrays, metrics = self.strategy.aggregate_train(server_round, [*merged, *errors])
        if arrays is not None:
            arrays = as_record(handover.finish(read_arrays(blobs(arrays))))
        return arrays, MetricRecord({**(metrics or {}), **counts})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        view = self._view(grid, "min_evaluate_nodes")
        return self._sendable(self.strategy.configure_evaluate(server_round, arrays, config, view))

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        answers, errors = _split(replies)
        usable = self._format.evaluations(answers)
        if dropped := len(answers) - len(usable):
            _log.warning("fedwarden: dropped %d evaluations that cannot be averaged.", dropped)
        return self.strategy.aggregate_evaluate(server_round, [*usable, *errors])

    def _setting(self, name: str, default: Any) -> Any:
        """An attribute of the inner strategy, or of the one that it wraps in turn."""
        inner: Any = self.strategy
        while not hasattr(inner, name) and hasattr(inner, "strategy"):
            inner = inner.strategy
        return getattr(inner, name, default)

    def _view(self, grid: Grid, minimum: str) -> Grid:
        needed = max(self._setting("min_available_nodes", 0), self._setting(minimum, 0))

        def visible() -> list[int]:
            nodes = self._admit(grid)
            allowed = [node for node in nodes if self._allows(node)]
            others = [node for node in nodes if not self._allows(node)]
            # Flower waits for its minimum for ever, so excluded nodes make it up. `_sendable`
            # drops their messages.
            return allowed + others[: max(0, needed - len(allowed))]

        self._admit(grid)
        return cast(Grid, _View(grid, visible))

    def _admit(self, grid: Grid) -> list[int]:
        names = node_names(grid)
        if self._client_id:
            names = {node: self._client_id(node) for node in names}
        for node in names.keys() - self._names.keys():
            _log.info("fedwarden: node %d is the client %r.", node, names[node])
        self._names |= names

        def ask(config: dict[str, Any], client_ids: list[str]) -> Answers:
            content, wanted = RecordDict({RECORD: ConfigRecord(config)}), set(client_ids)
            queries = [
                Message(content, node, f"query.{SCREEN_ACTION}")
                for node, name in names.items()
                if name in wanted
            ]
            return {
                names[reply.metadata.src_node_id]: reply.error.reason or "it failed"
                if reply.has_error()
                else reply.content.config_records.get(RECORD, {})
                for reply in grid.send_and_receive(queries, timeout=self._screen_timeout)
            }

        self._roster.admit(names.values(), ask)
        return list(names)

    def _allows(self, node: int) -> bool:
        return node in self._names and self._roster.allows(self._names[node])

    def _sendable(self, messages: Iterable[Message]) -> list[Message]:
        return [message for message in messages if self._allows(message.metadata.dst_node_id)]


class _View:
    """A grid that lists only some of its nodes."""

    def __init__(self, grid: Grid, visible: Callable[[], list[int]]) -> None:
        self._grid, self.get_node_ids = grid, visible

    def get_nodes(self) -> list[Any]:
        visible = set(self.get_node_ids())
        return [node for node in self._grid.get_nodes() if node.node_id in visible]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)


def _split(replies: Iterable[Message]) -> tuple[list[Message], list[Message]]:
    """The replies with content, and those with an error."""
    replies = list(replies)
    return [r for r in replies if not r.has_error()], [r for r in replies if r.has_error()]
