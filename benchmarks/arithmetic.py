"""A review and the robust rules on 16 updates, beside Flower and ByzFL."""

import math
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache, partial
from statistics import median as median_of
from typing import Any

import numpy as np
import torch
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, MetricRecord, RecordDict
from flwr.server.strategy.aggregate import aggregate_median, aggregate_trimmed_avg
from flwr.serverapp.strategy.multikrum import select_multikrum
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

from benchmarks import models
from benchmarks.measuring import Line, Scale, Timings, cpu_seconds, require
from fedwarden import LocalGuard, Update
from fedwarden.numerics.compiled import Compiled
from fedwarden.numerics.executors import Threads
from fedwarden.review.aggregation import aggregate
from fedwarden.rules import Median, MultiKrum, Rule, TrimmedMean
from fedwarden.tensors import Array

UPDATES, ATTACKERS, CUT, EXAMPLES = 16, 4, 3, 1500
_SPREAD = 0.01
_TOLERANCE = 1e-6
_COUNT = "num-examples"


class Round:
    """The same updates in each library's own form. Converting them is never timed.

    Every fourth is longer: enough for Multi-Krum to drop it, too little for a review to clip it.
    """

    def __init__(self, model: str) -> None:
        self.base = models.weights(model)
        spreads = [_SPREAD * (1.0 if k % 4 else 1.3) for k in range(UPDATES)]
        self.updates = [
            Update(f"{k:02}", models.nearby(self.base, spread, k), EXAMPLES)
            for k, spread in enumerate(spreads)
        ]

    def records(self) -> list[RecordDict]:
        def record(update: Update) -> RecordDict:
            arrays = ArrayRecord({name: FlowerArray(x) for name, x in update.weights.items()})
            return RecordDict({"arrays": arrays, "metrics": MetricRecord({_COUNT: EXAMPLES})})

        return [record(update) for update in self.updates]

    def lists(self) -> list[tuple[list[Array], int]]:
        return [(list(update.weights.values()), EXAMPLES) for update in self.updates]

    @cached_property
    def matrix(self) -> Array:
        return np.stack([_flat(update.weights.values()) for update in self.updates])


_round = lru_cache(1)(Round)


def review(scale: Scale) -> Iterator[Line]:
    round_, theirs = _round(scale.model), Timings()
    flower = partial(aggregate_arrayrecords, round_.records(), _COUNT)
    engines = {"compiled": Compiled(), "local": Threads()}
    guards = {name: LocalGuard(policy="hardened", executor=one) for name, one in engines.items()}
    ours = {name: Timings() for name in engines}
    for _ in range(3 * scale.repeats):  # In turns, so that a change of load falls on all alike.
        average = theirs.time(flower).to_numpy_ndarrays()
        for name, guard in guards.items():
            work = partial(guard.review, round_.base, round_.updates, request_id=uuid.uuid4().hex)
            _require_same(ours[name].time(work).weights, average, "Flower's FedAvg")
    for name, timings in ours.items():
        for clock, target in (("elapsed", 0.5), ("CPU", 0.8)):
            seconds, beside = (median_of(getattr(one, clock.lower())) for one in (timings, theirs))
            cells = f"{seconds:.3g} s", f"Flower's FedAvg, {beside:.3g} s"
            work = f"Review with a request id, and merge, engine `{name}`: {clock} time"
            most = target if name == "compiled" else math.inf
            yield Line(work, *cells, seconds / beside, "×", at_most=most)


def multi_krum(scale: Scale) -> Iterator[Line]:
    import byzfl

    round_ = _round(scale.model)
    records, matrix, rule = round_.records(), round_.matrix, byzfl.MultiKrum(ATTACKERS)

    def flower() -> Any:
        chosen = select_multikrum(records, ATTACKERS, UPDATES - ATTACKERS)
        return aggregate_arrayrecords(chosen, _COUNT)

    peers = {
        "Flower": flower,
        "ByzFL on NumPy": lambda: [rule(matrix)],
        "ByzFL on torch": lambda: [rule(torch.from_numpy(matrix))],
    }
    return _compare("Multi-Krum", MultiKrum(ATTACKERS), peers, scale)


def median(scale: Scale) -> Iterator[Line]:
    import byzfl

    lists, matrix = _round(scale.model).lists(), _round(scale.model).matrix
    peers = {"Flower": lambda: aggregate_median(lists), "ByzFL": lambda: [byzfl.Median()(matrix)]}
    return _compare("Median", Median(), peers, scale)


def trimmed_mean(scale: Scale) -> Iterator[Line]:
    import byzfl

    lists, matrix = _round(scale.model).lists(), _round(scale.model).matrix
    peers = {
        "Flower": lambda: aggregate_trimmed_avg(lists, CUT / UPDATES),
        "ByzFL": lambda: [byzfl.TrMean(CUT)(matrix)],
    }
    return _compare("Trimmed mean", TrimmedMean(CUT / UPDATES), peers, scale)


def _compare(
    work: str, rule: Rule, peers: dict[str, Callable[[], Any]], scale: Scale
) -> Iterator[Line]:
    base, updates = _round(scale.model).base, _round(scale.model).updates
    with LocalGuard(policy="none") as guard:
        ruling = guard.judge(base, updates)
    ours, weights = cpu_seconds(partial(aggregate, base, updates, ruling, rule=rule), scale.repeats)
    for name, peer in peers.items():
        theirs, result = cpu_seconds(peer)
        arrays = result.to_numpy_ndarrays() if isinstance(result, ArrayRecord) else result
        _require_same(weights, arrays, name)
        beside, target = f"{name}, {theirs:.3g} s", 8 if name == "Flower" else 1
        yield Line(work, f"{ours:.3g} s", beside, theirs / ours, "× as fast", at_least=target)


def _require_same(ours: dict[str, Array], theirs: Iterable[Array], peer: str) -> None:
    gap = np.abs(_flat(ours.values()) - _flat(theirs)).max()
    require(gap <= _TOLERANCE, f"Our result differs from that of {peer} by {gap:.3g}.")


def _flat(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.asarray(array).reshape(-1) for array in arrays])
