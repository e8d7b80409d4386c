"""One round's updates in each library's own form. Converting them is never timed."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, MetricRecord, RecordDict

from benchmarks import models
from benchmarks.measuring import require
from fedwarden import Update
from fedwarden.tensors import Array

EXAMPLES = 1500
COUNT = "num-examples"
_SPREAD = 0.01
_TOLERANCE = 1e-6


class Round:
    """Every fourth update is `longer`. At 1.3, Multi-Krum drops it and no review clips it."""

    def __init__(self, model: str, count: int, longer: float = 1.3) -> None:
        self.base = models.weights(model)
        spreads = [_SPREAD * (1.0 if k % 4 else longer) for k in range(count)]
        self.updates = [
            Update(f"{k:02}", models.nearby(self.base, spread, k), EXAMPLES)
            for k, spread in enumerate(spreads)
        ]

    def records(self) -> list[RecordDict]:
        return records(self.updates)

    def lists(self) -> list[tuple[list[Array], int]]:
        return [(list(update.weights.values()), EXAMPLES) for update in self.updates]

    @cached_property
    def matrix(self) -> Array:
        return np.stack([_flat(update.weights.values()) for update in self.updates])


def records(updates: Sequence[Update]) -> list[RecordDict]:
    def record(update: Update) -> RecordDict:
        arrays = ArrayRecord({name: FlowerArray(x) for name, x in update.weights.items()})
        return RecordDict({"arrays": arrays, "metrics": MetricRecord({COUNT: update.num_examples})})

    return [record(update) for update in updates]


def require_same(ours: dict[str, Array], theirs: Iterable[Array], peer: str) -> None:
    gap = np.abs(_flat(ours.values()) - _flat(theirs)).max()
    require(gap <= _TOLERANCE, f"Our result differs from that of {peer} by {gap:.3g}.")


def _flat(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.asarray(array).reshape(-1) for array in arrays])
