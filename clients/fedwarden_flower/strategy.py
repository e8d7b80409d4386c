"""The wrapper for strategies of the Message API, `flwr.serverapp.strategy`."""

import logging
import time
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, cast

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedwarden import Guard, InputError
from fedwarden.guards.adapter import GuardAdapter
from fedwarden.tensors import Arrays
from fedwarden_flower.client_filter import Answers, ClientFilter, node_names
from fedwarden_flower.npy import read_arrays
from fedwarden_flower.replies import ReplyFormat, align_metrics, as_record, blobs
from fedwarden_flower.reviewed_round import ReviewedRound
from fedwarden_flower.sampling import EligibleGrid, redirect_to_eligible
from fedwarden_flower.screening import RECORD, SCREEN_ACTION
from fedwarden_flower.wrappers import CentralDP, nested_attribute, refuse_dp_around

_log = logging.getLogger("flwr")


class GuardedStrategy(Strategy):
    """Samples only eligible nodes, and gives `strategy` the accepted, clipped, repaired updates.

    Args:
        strategy: Any strategy whose replies hold whole trained weights.
        guard: A `RemoteGuard` or a `LocalGuard`.
        screen: Ask each node for its Waffle embedding before it first trains in this run.
        screen_timeout: Seconds to wait for the embeddings.
        average_unreviewed: With the detector unreachable, average the well-formed updates
            instead of ending the run with `UnavailableError`.
        allow_unaccounted_dp: Allow Flower's central differential privacy under a policy that
            compares the updates. Its noise then gives no formal guarantee.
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
        allow_unaccounted_dp: bool = False,
        buffers: Collection[str] = (),
        client_id: Callable[[int], str] | None = None,
    ) -> None:
        if not isinstance(strategy, Strategy):
            raise InputError(
                f"GuardedStrategy wraps a flwr.serverapp.strategy.Strategy; got {strategy!r}. "
                "For flwr.server.strategy, use GuardedLegacyStrategy."
            )
        self.strategy = strategy
        self._dp = CentralDP.of(strategy, allow_unaccounted=allow_unaccounted_dp)
        self._adapter = GuardAdapter(
            guard, _log, buffers=buffers, average_unreviewed=average_unreviewed
        )
        self._filter = ClientFilter(self._adapter, screen)
        self._screen_timeout, self._client_id = screen_timeout, client_id
        self._format = ReplyFormat(
            nested_attribute(strategy, "arrayrecord_key", "arrays"),
            nested_attribute(strategy, "weighted_by_key", "num-examples"),
        )
        self._names: dict[int, str] = {}
        self._base: Arrays = {}

    def summary(self) -> None:
        guard, inner = type(self._adapter.guard).__name__, type(self.strategy).__name__
        _log.info("\t├──> fedwarden: a %s reviews the updates for %s", guard, inner)
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        refuse_dp_around(self)
        self._base = read_arrays(blobs(arrays))
        if self._dp:
            self._dp.check(self._base)
        self._filter.begin_round()
        configure = partial(self.strategy.configure_train, server_round, arrays, config)
        return self._sample(configure, grid, "train")

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        answers, errors = _split(replies)
        # A round without updates must count if nodes are excluded, or none reaches probation.
        if not answers and not self._filter.num_ineligible:
            return self.strategy.aggregate_train(server_round, errors)
        names = [self._names[reply.metadata.src_node_id] for reply in answers]
        updates = self._format.updates(names, answers)
        decision = self._adapter.decide(self._base, updates)
        counts = {**decision.counts, "fedwarden-excluded": self._filter.num_ineligible}
        # Given None in every round, Flower would end the run with no arrays at all.
        if not decision.merged:
            return as_record(self._base), MetricRecord({**counts})
        reviewed = ReviewedRound(self._base, updates, decision, self._dp)
        merged = [
            self._format.rewritten(
                answers[names.index(name)], reviewed.prepared(name), reviewed.weight(name)
            )
            for name in decision.merged
        ]
        align_metrics(merged)
        arrays, metrics = self.strategy.aggregate_train(server_round, [*merged, *errors])
        model = reviewed.finish(None if arrays is None else read_arrays(blobs(arrays)))
        if model is None:
            model, counts = dict(self._base), counts | {"fedwarden-merged": 0}
        return as_record(model), MetricRecord({**(metrics or {}), **counts})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        configure = partial(self.strategy.configure_evaluate, server_round, arrays, config)
        return self._sample(configure, grid, "evaluate")

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        answers, errors = _split(replies)
        usable = self._format.evaluations(answers)
        if dropped := len(answers) - len(usable):
            _log.warning("fedwarden: dropped %d evaluations that cannot be averaged.", dropped)
        return self.strategy.aggregate_evaluate(server_round, [*usable, *errors])

    def _sample(
        self, configure: Callable[[Grid], Iterable[Message]], grid: Grid, phase: str
    ) -> list[Message]:
        """The inner strategy's messages, to eligible nodes only."""
        names = ("min_available_nodes", f"min_{phase}_nodes")
        minimum = max(nested_attribute(self.strategy, name, 0) for name in names)
        needed = minimum if nested_attribute(self.strategy, f"fraction_{phase}", 1) else 0
        while len(nodes := self._admit(grid)) < needed:
            _log.info("fedwarden: waiting for nodes: %d of %d are connected.", len(nodes), needed)
            time.sleep(1)
        view = EligibleGrid(grid, partial(self._admit, grid), needed)
        messages = list(configure(cast(Grid, view)))
        return redirect_to_eligible(
            messages, {node for node, fit in self._admit(grid).items() if fit}
        )

    def _admit(self, grid: Grid) -> dict[int, bool]:
        """Whether each connected node is eligible."""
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
                # The SuperLink answers under its own id for a node that has gone.
                if reply.metadata.src_node_id in names
            }

        self._filter.admit(names.values(), ask)
        return {node: self._filter.allows(name) for node, name in names.items()}


def _split(replies: Iterable[Message]) -> tuple[list[Message], list[Message]]:
    """The replies with content, and those with an error."""
    replies = list(replies)
    return [r for r in replies if not r.has_error()], [r for r in replies if r.has_error()]
