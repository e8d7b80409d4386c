"""Random projections, which estimate a shared vector's norm and expose any value that is too large.

Call a number large if it lies T or more from 0 on the ring, and let one value v lie 2T or more.

1. A count sketch (Charikar et al., 2002) adds each value, with a random sign, to a random one of B
   buckets. Without v, if no bucket is large, v makes one so. If some are, v would have to fall into
   the only one. So all stay small with a chance of at most 1/B.
2. A projection multiplies each value by −1, 0 or 1, with chances ¼, ½ and ¼, and adds up, as in
   PINE (Rothblum et al., 2024). If the other terms' sum z is small, z + v and z − v are large; if
   it is large, the factor 0 keeps it so. So it stays small with a chance of at most ½. Factors of
   ±1 alone would not do: two values of 2⁶³ cancel under either.

The first is fast, and the second is short. So the servers sketch, and project the sketches.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np

from fedwarden.numerics.jobs import blocks
from fedwarden.secure.shares import Mask, Share, in_ring, in_turns
from fedwarden.tensors import Array

SKETCHES, BUCKETS, PROJECTIONS = 4, 256, 128
"""A value of 4T or more leaves all projections small with a chance of at most 2⁻³² + 2⁻¹²⁸."""
GAIN = SKETCHES / 2
"""The mean square of a projection, over the squared norm."""
_WIDTH, _ROWS = 32, 1 << 15
"""Values are sketched in rows, each of which goes whole to one bucket, and this many at a time."""
_OWN = 8
_HALVES = 2 * BUCKETS
"""Each bucket has one half for what is added and one for what is subtracted."""


def own_counts(sizes: Array) -> Array:
    """How many sums of each tensor alone are opened. Their squares apportion the norm."""
    return np.where(sizes < 64, 2, np.where(sizes < 128, 4, _OWN))


@dataclass(frozen=True)
class Projections:
    """Of some tensors that follow one another: `PROJECTIONS` of them all, and sums of each."""

    kind: ClassVar[str] = "projections"
    seed: Array
    edges: Array

    @property
    def size(self) -> int:
        return PROJECTIONS + int(own_counts(np.diff(self.edges)).sum())

    def answer(self, shares: Sequence[Share]) -> Iterator[Array]:
        length = int(self.edges[-1] - self.edges[0])
        for some in in_turns(shares, SKETCHES * length):
            yield self._of(some, width=min(_WIDTH, 1 + length // _ROWS))

    def _of(self, shares: Sequence[Share], width: int) -> Array:
        draws = Draws(Mask(self.seed.tobytes()))
        factors = draws.factors(SKETCHES * BUCKETS * width)
        signs = draws.signs(_HALVES * width).reshape(_HALVES, width)
        halves = np.zeros((len(shares), SKETCHES * _HALVES, width), np.uint64)
        counts, own = own_counts(np.diff(self.edges)), []
        for count, (start, stop) in zip(counts, pairwise(self.edges.tolist()), strict=True):
            own.append(sums := np.zeros((len(shares), count), np.uint64))
            for piece in blocks(start, stop, _ROWS * width):
                sketch = _Sketch(draws.halves(-(-(piece.stop - piece.start) // width)))
                first = np.flatnonzero(sketch.used < _HALVES)
                first_signs, groups = signs[sketch.used[first]], sketch.used[first] % count
                for row, share in enumerate(shares):
                    found = sketch.of(_in_rows(share.read(piece), width))
                    halves[row, sketch.used] += found
                    np.add.at(sums[row], groups, np.einsum("hw,hw->h", found[first], first_signs))
        sketches = (halves[:, ::2] - halves[:, 1::2]).reshape(len(shares), -1)
        return np.hstack([np.einsum("nd,kd->nk", sketches, factors), *own])


class _Sketch:
    """Adds each row to its half-buckets, in a few whole-array steps.

    With the half-buckets in the order of their loads, those that have a k-th row come first.
    """

    def __init__(self, halves: Array) -> None:
        order = np.argsort(flat := halves.reshape(-1), kind="stable")
        loads = np.bincount(flat)
        self.used = np.argsort(-loads, kind="stable")[: np.count_nonzero(loads)]
        starts, loads = (np.cumsum(loads) - loads)[self.used], loads[self.used]
        rows = order // SKETCHES
        self._steps = [rows[starts[loads > k] + k] for k in range(loads[0])]

    def of(self, rows: Array) -> Array:
        """The sums of the half-buckets that are `used`."""
        sums = rows.take(self._steps[0], axis=0)
        for step in self._steps[1:]:
            sums[: len(step)] += rows.take(step, axis=0)
        return sums


class Draws:
    """Random choices, one after another from a key stream."""

    def __init__(self, stream: Mask) -> None:
        self._stream, self._used = stream, 0

    def factors(self, length: int) -> Array:
        """PROJECTIONS x length, each the difference of two bits."""
        bits = np.unpackbits(self._bytes(PROJECTIONS * length // 4)).view(np.int8)
        return in_ring(np.subtract(*bits.reshape(2, PROJECTIONS, length)))

    def signs(self, count: int) -> Array:
        return in_ring((self._bytes(count) & 1).view(np.int8) * 2 - 1)

    def halves(self, rows: int) -> Array:
        """rows x SKETCHES: the half-bucket of each row in each sketch."""
        drawn = self._bytes(2 * rows * SKETCHES).view("<u2").reshape(rows, SKETCHES)
        return np.asarray(drawn % _HALVES + np.arange(SKETCHES, dtype=np.uint16) * _HALVES)

    def _bytes(self, count: int) -> Array:
        span = slice(self._used, self._used + -(-count // 8))
        self._used = span.stop
        return self._stream.read(span).view(np.uint8)[:count]


def _in_rows(values: Array, width: int) -> Array:
    if missing := -len(values) % width:
        values = np.concatenate([values, np.zeros(missing, np.uint64)])
    return values.reshape(-1, width)
