"""Small stand-ins for the updates and the model, from a secret sample of their values.

A sketch keeps inner products to about 1/16 of the product of the norms, at any model size.
"""

from dataclasses import dataclass

import numpy as np

from fedwarden.numerics.deltas import Deltas, bands
from fedwarden.numerics.geometry import ratio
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
    values: Array
    """n x about `_LEAN_SAMPLE` of the updates' values."""

    @classmethod
    def of(cls, deltas: Deltas, key: bytes) -> "Sketches":
        sample = _Sample(deltas, key)
        origin = sample.read(deltas.base)
        stride = max(1, len(origin) // _LEAN_SAMPLE)
        updates = np.zeros((len(deltas), WIDTH))
        values = np.zeros((len(deltas), len(origin[::stride])), np.float32)
        for band in bands(len(deltas)):
            some = deltas.take(range(band.start, band.stop)).sample(sample.places)
            some -= origin
            updates[band], values[band] = list(map(sample.fold, some)), some[:, ::stride]
        return cls(sample.fold(origin * (np.abs(origin) < _LARGEST_WEIGHT)), updates, values)

    def lean(self, votes: Array) -> Array:
        """−1 if every value is below the voters' median, 1 if all are above, 0 in a small model."""
        voters = [row for row in np.argsort(-votes, kind="stable")[:_MEDIAN_OF] if votes[row] > 0]
        median = np.median(self.values[voters], axis=0) if voters else 0
        above, below = (self.values > median).sum(axis=1), (self.values < median).sum(axis=1)
        return ratio(above - below, (above + below) * (above + below >= limits.LEAN_VALUES))


class _Sample:
    """One value from each of many equal stretches of every parameter tensor, with a sign."""

    def __init__(self, deltas: Deltas, key: bytes) -> None:
        sizes = {name: deltas.base[name].size for name in deltas.layout.parameters}
        total = sum(sizes.values())
        # Only a bit generator's raw stream is the same in every version of NumPy.
        stream = np.random.PCG64(int.from_bytes(key))
        self.places: dict[str, Array] = {}
        factors = [np.zeros(0)]
        for name, size in sizes.items():
            if count := min(size, max(WIDTH, _SAMPLE * size // max(total, 1))):
                bits = (stream.random_raw(count) >> np.uint64(1)).astype(np.int64)
                edges = np.arange(count + 1) * size // count
                self.places[name] = edges[:-1] + (bits >> 1) % np.diff(edges)
                factors.append(((bits & 1) * 2 - 1) * np.sqrt(size / count))
        self._factors = np.concatenate(factors)
        self._buckets = np.arange(len(self._factors)) % WIDTH

    def read(self, tensors: Arrays) -> Array:
        parts = [tensors[name].reshape(-1)[places] for name, places in self.places.items()]
        return np.concatenate([np.zeros(0), *parts], dtype=float, casting="unsafe")

    def fold(self, values: Array) -> Array:
        return np.bincount(self._buckets, values * self._factors, WIDTH)
