"""Small stand-ins for the updates and the model, from a secret sample of their values.

A sketch keeps inner products to about 1/16 of the product of the norms, at any model size.
"""

from dataclasses import dataclass

import numpy as np

from fedwarden.numerics.deltas import Deltas
from fedwarden.policies.hardened import limits
from fedwarden.tensors import Array, Arrays

WIDTH = 256
_SAMPLE = 1 << 14
_LEAN_SAMPLE = 1 << 11
_MEDIAN_OF = 15
_LARGEST_WEIGHT = 1 << 13
"""Beyond it lie constants, such as a mask's −10⁹, beside which float32 loses the model's move."""


@dataclass(frozen=True)
class Sketches:
    """Of the global model, and of a round's n updates."""

    model: Array
    updates: Array
    """n x WIDTH."""
    lean: Array
    """−1 if every value is below the voters' median, 1 if all are above, 0 in a small model."""

    @classmethod
    def of(cls, deltas: Deltas, key: bytes, votes: Array) -> "Sketches":
        sample = _Sample(deltas, key)
        origin = sample.read(deltas.base)
        stride = max(1, len(origin) // _LEAN_SAMPLE)
        voters = np.argsort(-votes, kind="stable")[:_MEDIAN_OF]
        some = [sample.read(deltas.members[row]) - origin for row in voters if votes[row] > 0]
        median = np.median(np.array(some or [origin * 0], np.float32)[:, ::stride], axis=0)
        updates, lean = np.zeros((len(deltas), WIDTH)), np.zeros(len(deltas))
        for row, member in enumerate(deltas.members):
            update = sample.read(member) - origin
            updates[row] = sample.fold(update)
            residual = update[::stride].astype(np.float32) - median
            if (count := np.count_nonzero(residual)) >= limits.LEAN_VALUES:
                lean[row] = np.sign(residual).sum() / count
        return cls(sample.fold(origin * (np.abs(origin) < _LARGEST_WEIGHT)), updates, lean)


class _Sample:
    """One value from each of many equal stretches of every parameter tensor, with a sign."""

    def __init__(self, deltas: Deltas, key: bytes) -> None:
        sizes = {name: deltas.base[name].size for name in deltas.layout.parameters}
        total = sum(sizes.values())
        # Only a bit generator's raw stream is the same in every version of NumPy.
        stream = np.random.PCG64(int.from_bytes(key))
        self._places: dict[str, Array] = {}
        factors = [np.zeros(0)]
        for name, size in sizes.items():
            if count := min(size, max(WIDTH, _SAMPLE * size // max(total, 1))):
                bits = (stream.random_raw(count) >> np.uint64(1)).astype(np.int64)
                edges = np.arange(count + 1) * size // count
                self._places[name] = edges[:-1] + (bits >> 1) % np.diff(edges)
                factors.append(((bits & 1) * 2 - 1) * np.sqrt(size / count))
        self._factors = np.concatenate(factors)
        self._buckets = np.arange(len(self._factors)) % WIDTH

    def read(self, tensors: Arrays) -> Array:
        parts = [tensors[name].reshape(-1)[places] for name, places in self._places.items()]
        return np.concatenate([np.zeros(0), *parts], dtype=float, casting="unsafe")

    def fold(self, values: Array) -> Array:
        return np.bincount(self._buckets, values * self._factors, WIDTH)
