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

from fedwarden.errors import needs_extra
from fedwarden.secure.packing import blocks
from fedwarden.secure.shares import Mask, Share, in_ring, in_turns
from fedwarden.tensors import Array

with needs_extra("aggregator"):
    from scipy.sparse import csc_array

SKETCHES, BUCKETS, PROJECTIONS = 4, 256, 128
"""A value of 4T or more leaves all projections small with a chance of at most 2⁻³² + 2⁻¹²⁸."""
GAIN = SKETCHES / 2
"""The mean square of a projection, over the squared norm."""
_WIDTH, _ROWS = 32, 1 << 13
"""Values are sketched in rows, each of which goes whole to one bucket, and this many at a time."""
_OWN = 8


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
            yield self._of(some, width=min(_WIDTH, 1 + length // (4 * _ROWS)))

    def _of(self, shares: Sequence[Share], width: int) -> Array:
        draws = Draws(Mask(self.seed.tobytes()))
        factors, signs = draws.factors(SKETCHES * BUCKETS * width), draws.signs(BUCKETS * width)
        sketches = np.zeros((len(shares), SKETCHES * BUCKETS * width), np.uint64)
        counts, own = own_counts(np.diff(self.edges)), []
        for count, (start, stop) in zip(counts, pairwise(self.edges.tolist()), strict=True):
            own.append(sums := np.zeros((len(shares), count), np.uint64))
            for piece in blocks(start, stop, _ROWS * width):
                sketch = draws.sketch(-(-(piece.stop - piece.start) // width))
                for row, share in enumerate(shares):
                    found = (sketch @ _in_rows(share.read(piece), width)).reshape(-1)
                    sketches[row] += found
                    sums[row] += _folded(found[: len(signs)] * signs, count)
        return np.hstack([np.einsum("nd,kd->nk", sketches, factors), *own])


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

    def sketch(self, rows: int) -> "csc_array":
        """Each column has one sign in each sketch."""
        first = np.arange(SKETCHES, dtype=np.int32) * BUCKETS
        buckets = first + self._bytes(rows * SKETCHES).reshape(rows, SKETCHES)
        columns = np.arange(rows + 1, dtype=np.int32) * SKETCHES
        entries = self.signs(buckets.size), buckets.reshape(-1), columns
        return csc_array(entries, shape=(SKETCHES * BUCKETS, rows))

    def _bytes(self, count: int) -> Array:
        span = slice(self._used, self._used + -(-count // 8))
        self._used = span.stop
        return self._stream.read(span).view(np.uint8)[:count]


def _in_rows(values: Array, width: int) -> Array:
    if missing := -len(values) % width:
        values = np.concatenate([values, np.zeros(missing, np.uint64)])
    return values.reshape(-1, width)


def _folded(values: Array, count: int) -> Array:
    """Every count-th value goes to one sum. In two steps, since NumPy is slow on short rows."""
    return np.asarray(values.reshape(-1, BUCKETS).sum(axis=0).reshape(-1, count).sum(axis=0))
