"""Small stand-ins for the updates and the model, from a secret sample of their values.

A sketch keeps inner products to about 1/16 of the product of the norms, at any model size.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedwarden.numerics.deltas import Deltas, bands
from fedwarden.numerics.geometry import ratio
from fedwarden.tensors import Array

WIDTH = 256
_SAMPLE = 1 << 14
_SIGN_SAMPLE = 1 << 11
_MEDIAN_OF = 15
_LEAST_SIGNS = 256
"""Among fewer values, an imbalance of signs can be chance."""
_LARGEST_WEIGHT = 1 << 13
"""Beyond it lie constants, such as a mask's −10⁹, beside which float32 loses the model's move."""


@dataclass(frozen=True)
class Sketches:
    """Of the global model, and of a round's n updates."""

    model: Array
    updates: Array
    """n x WIDTH."""
    values: Array
    """n x about `_SIGN_SAMPLE` of the updates' values."""

    @classmethod
    def of(cls, deltas: Deltas, key: bytes) -> "Sketches":
        sample = Sample(deltas, int.from_bytes(key))
        origin = sample.origin
        stride = max(1, len(origin) // _SIGN_SAMPLE)
        updates = np.zeros((len(deltas), WIDTH))
        values = np.zeros((len(deltas), len(origin[::stride])), np.float32)
        for band, some in sample.differences():
            updates[band], values[band] = list(map(sample.fold, some)), some[:, ::stride]
        return cls(sample.fold(origin * (np.abs(origin) < _LARGEST_WEIGHT)), updates, values)

    def sign_balance(self, votes: Array) -> Array:
        """−1 if every value is below the voters' median, 1 if all are above, 0 in a small model."""
        voters = [row for row in np.argsort(-votes, kind="stable")[:_MEDIAN_OF] if votes[row] > 0]
        median = np.median(self.values[voters], axis=0) if voters else 0
        above, below = (self.values > median).sum(axis=1), (self.values < median).sum(axis=1)
        return ratio(above - below, (above + below) * (above + below >= _LEAST_SIGNS))


class Sample:
    """One value from each of many equal stretches of every parameter tensor, with a sign."""

    def __init__(self, deltas: Deltas, seed: int) -> None:
        sizes = {name: deltas.base[name].size for name in deltas.layout.parameters}
        total = sum(sizes.values())
        # Only a bit generator's raw stream is the same in every version of NumPy.
        stream = np.random.PCG64(seed)
        self.places: dict[str, Array] = {}
        factors = [np.zeros(0)]
        for name, size in sizes.items():
            if count := min(size, max(WIDTH, _SAMPLE * size // max(total, 1))):
                bits = (stream.random_raw(count) >> np.uint64(1)).astype(np.int64)
                edges = np.arange(count + 1) * size // count
                self.places[name] = edges[:-1] + (bits >> 1) % np.diff(edges)
                factors.append(((bits & 1) * 2 - 1) * np.sqrt(size / count))
        self.factors = np.concatenate(factors)
        """Times these, two samples have about the inner product of the whole vectors."""
        parts = [deltas.base[name].reshape(-1)[places] for name, places in self.places.items()]
        self.origin = np.concatenate([np.zeros(0), *parts], dtype=float, casting="unsafe")
        """The global model's values."""
        self._deltas, self._buckets = deltas, np.arange(len(self.factors)) % WIDTH

    def differences(self) -> Iterator[tuple[slice, Array]]:
        """A few rows at a time, and those updates' differences from the global model."""
        for band in bands(len(self._deltas)):
            some = self._deltas.take(range(band.start, band.stop)).sample(self.places)
            some -= self.origin
            yield band, some

    def fold(self, values: Array) -> Array:
        return np.bincount(self._buckets, values * self.factors, WIDTH)
