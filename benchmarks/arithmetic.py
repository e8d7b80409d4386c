"""The robust rules on 16 updates, beside Flower and ByzFL."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import torch
from flwr.app import ArrayRecord
from flwr.server.strategy.aggregate import aggregate_median, aggregate_trimmed_avg
from flwr.serverapp.strategy.multikrum import select_multikrum
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

from benchmarks.measuring import Line, Scale, cpu_seconds
from benchmarks.rounds import COUNT, Round, require_same
from fedwarden import LocalGuard
from fedwarden.review.aggregation import aggregate
from fedwarden.rules import Median, MultiKrum, Rule, TrimmedMean

UPDATES, ATTACKERS, CUT = 16, 4, 3
_round = lru_cache(1)(partial(Round, count=UPDATES))


def multi_krum(scale: Scale) -> Iterator[Line]:
    import byzfl

    round_ = _round(scale.model)
    records, matrix, rule = round_.records(), round_.matrix, byzfl.MultiKrum(ATTACKERS)

    def flower() -> Any:
        chosen = select_multikrum(records, ATTACKERS, UPDATES - ATTACKERS)
        return aggregate_arrayrecords(chosen, COUNT)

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
        require_same(weights, arrays, name)
        beside, target = f"{name}, {theirs:.3g} s", 8 if name == "Flower" else 1
        yield Line(work, f"{ours:.3g} s", beside, theirs / ours, "× as fast", at_least=target)
