"""A review with a request id and its merge, beside Flower's FedAvg, which only merges."""

import math
import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median

from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

from benchmarks.measuring import Line, Scale, Timings, require
from benchmarks.rounds import COUNT, Round, records, require_same
from fedwarden import LocalGuard, Review, Update
from fedwarden.numerics.executors import Threads
from fedwarden.tensors import Array

_UPDATES = 16
_CLIPPED = 5.0
"""This many times the others' norm."""


def review(scale: Scale) -> Iterator[Line]:
    """`Threads` is what the bare install runs, since it lacks Numba."""
    round_, work = Round(scale.model, _UPDATES), f"{_UPDATES} updates"
    yield from _beside_flower(work, round_, 3 * scale.repeats, 0.4)
    yield from _beside_flower(f"{work}, bare install", round_, 3 * scale.repeats, 0.7, Threads())
    round_ = Round(scale.model, _UPDATES, _CLIPPED)
    yield from _beside_flower(f"{work}, 4 clipped", round_, 3 * scale.repeats, 0.5, clipped=4)


def shapes(scale: Scale) -> Iterator[Line]:
    """Many small updates, and a few large ones."""
    for model, count, repeats in zip(scale.shapes, (64, 4), (3, 1), strict=True):
        round_ = Round(model, count)
        work = f"{count} updates of {sum(one.size for one in round_.base.values()):,} values"
        yield from _beside_flower(work, round_, repeats * scale.repeats, 1)


def _beside_flower(
    work: str,
    round_: Round,
    repeats: int,
    target: float,
    executor: Threads | None = None,
    clipped: int = 0,
) -> Iterator[Line]:
    ours, theirs, sent = Timings(), Timings(), round_.records()
    with LocalGuard(executor=executor) as guard:
        for _ in range(repeats):  # In turns, so that a change of load falls on both alike.
            average = theirs.time(partial(aggregate_arrayrecords, sent, COUNT))
            name = uuid.uuid4().hex
            found = ours.time(partial(guard.review, round_.base, round_.updates, request_id=name))
    scales = [verdict.scale for verdict in found.merged.values()]
    require(len(scales) == len(sent), "An update was rejected.")
    require(sum(one < 1 for one in scales) == clipped, "Other updates were clipped.")
    if clipped:
        average = aggregate_arrayrecords(records(_as_judged(round_, found)), COUNT)
    require_same(found.weights, average.to_numpy_ndarrays(), "Flower's FedAvg")
    for clock, most in ("elapsed", target), ("CPU", math.inf):
        seconds, beside = (median(getattr(one, clock.lower())) for one in (ours, theirs))
        cells = f"{seconds:.3g} s", f"Flower's FedAvg, {beside:.3g} s"
        yield Line(f"{work}: {clock} time", *cells, seconds / beside, "×", at_most=most)


def _as_judged(round_: Round, review: Review) -> Sequence[Update]:
    """The updates clipped as their verdicts say, with counts in proportion to their weights."""

    def judged(update: Update) -> Update:
        verdict = review.verdicts[update.client_id]

        def clip(name: str, origin: Array) -> Array:
            scale = verdict.buffer_scale if name in review.buffers else verdict.scale
            return origin + scale * (update.weights[name] - origin)

        weights = {name: clip(name, origin) for name, origin in round_.base.items()}
        return Update(update.client_id, weights, round(verdict.weight * 1e12))

    return list(map(judged, round_.updates))
