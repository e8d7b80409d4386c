"""Small stand-ins for the updates and the model, from a secret sample of their values.

A sketch keeps inner products to about 1/16 of the product of the norms, at any model size.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fedwarden.numerics.geometry import ratio
from fedwarden.numerics.jobs import bands
from fedwarden.numerics.measurable import Measurable, Sums
from fedwarden.tensors import Array

WIDTH = 256
_SAMPLE = 1 << 14
_SIGN_SAMPLE = 1 << 11
HIDDEN_SIGN_SAMPLE = 1 << 9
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
    def of(cls, deltas: Measurable, key: bytes) -> "Sketches":
        sums = sketch_sums(deltas, key)
        updates = np.zeros((len(deltas), WIDTH))
        values = np.zeros((len(deltas), sums.size - WIDTH), np.float32)
        for band in bands(len(deltas)):
            found = deltas.take(range(band.start, band.stop)).sums(sums)
            updates[band], values[band] = found[:, :WIDTH], found[:, WIDTH:]
        origin = sums.values(deltas.base)
        return cls(sums.fold(origin * (np.abs(origin) < _LARGEST_WEIGHT))[:WIDTH], updates, values)

    def sign_balance(self, votes: Array) -> Array:
        """−1 if every value is below the voters' median, 1 if all are above, 0 in a small model."""
        voters = [row for row in np.argsort(-votes, kind="stable")[:_MEDIAN_OF] if votes[row] > 0]
        median = np.median(self.values[voters], axis=0) if voters else 0
        above, below = (self.values > median).sum(axis=1), (self.values < median).sum(axis=1)
        return ratio(above - below, (above + below) * (above + below >= _LEAST_SIGNS))


def sketch_sums(deltas: Measurable, key: bytes) -> Sums:
    """The sketch's outputs, and then some of its sample's values, each alone."""
    sizes = tuple((name, deltas.base[name].size) for name in deltas.layout.parameters)
    return _sums(sizes, int.from_bytes(key), deltas.hidden)


@lru_cache(16)  # A federation asks for the same in every round.
def _sums(sizes: tuple[tuple[str, int], ...], seed: int, hidden: bool) -> Sums:
    sample = _sample(dict(sizes), seed)
    count = sum(len(places) for places, _ in sample.values())
    stride = max(1, -(-count // HIDDEN_SIGN_SAMPLE) if hidden else count // _SIGN_SAMPLE)
    terms, factors, outputs, start = {}, [np.zeros(0)], [np.zeros(0, int)], 0
    for name, (places, signs) in sample.items():
        index = np.arange(start, start := start + len(places))
        alone = index % stride == 0
        terms[name] = np.concatenate([places, places[alone]])
        factors += [signs, np.ones(alone.sum())]
        outputs += [index % WIDTH, WIDTH + index[alone] // stride]
    size = WIDTH + len(range(0, count, stride))
    return Sums(terms, np.concatenate(factors), np.concatenate(outputs), size)


def _sample(sizes: dict[str, int], seed: int) -> dict[str, tuple[Array, Array]]:
    """One place in each of many equal stretches of every parameter tensor, with a signed factor.

    Times the factors, two samples have about the inner product of the whole vectors.
    """
    total = sum(sizes.values())
    # Only a bit generator's raw stream is the same in every version of NumPy.
    stream, sample = np.random.PCG64(seed), {}
    for name, size in sizes.items():
        if count := min(size, max(WIDTH, _SAMPLE * size // max(total, 1))):
            bits = (stream.random_raw(count) >> np.uint64(1)).astype(np.int64)
            edges = np.arange(count + 1) * size // count
            places = edges[:-1] + (bits >> 1) % np.diff(edges)
            sample[name] = places, ((bits & 1) * 2 - 1) * np.sqrt(size / count)
    return sample
