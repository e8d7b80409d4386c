"""Random projections, which estimate a shared vector's norm and expose any value that is too large.

A projection multiplies each value by −1, 0 or 1, with chances ¼, ½ and ¼, and adds up, as in PINE
(Rothblum et al., 2024). Let one value lie 2T or more from 0 on the ring, and let z be the sum of
the other terms. If z is within T of 0, neither z + v nor z − v is; if it is not, the factor 0 keeps
it so. So each projection exceeds T with a chance of at least ½. Factors of ±1 alone would not do:
two values of 2⁶³ cancel under either.

Many projections of a whole model would be slow, so there are two stages. The first takes `FIRST`
projections of each column of a tensor, and the second takes `SECOND` of all of those.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np

from fedwarden.secure.packing import BLOCK, blocks
from fedwarden.secure.shares import Mask, Share, in_turns
from fedwarden.tensors import Array

FIRST, SECOND = 32, 128
"""A value of 4T or more escapes both stages with a chance of at most 2⁻³² + 2⁻¹²⁸."""
GAIN = FIRST / 4
"""The mean square of a projection, over the squared norm."""
_HEIGHT, _WIDTH = 1 << 14, 1 << 7
"""The most rows and columns of a piece. Its sums of 32-bit halves are exact in float64."""


def own_counts(sizes: Array) -> Array:
    """How many projections of each tensor alone are opened. They only apportion the norm."""
    return np.asarray(np.clip(sizes // 16, 2, 8))


@dataclass(frozen=True)
class Projections:
    """Of some tensors that follow one another: `SECOND` of them all, and then a few of each."""

    kind: ClassVar[str] = "projections"
    seed: Array
    edges: Array

    @property
    def size(self) -> int:
        return SECOND + int(own_counts(np.diff(self.edges)).sum())

    def answer(self, shares: Sequence[Share]) -> Iterator[Array]:
        for some in in_turns(shares, FIRST * int(self.edges[-1] - self.edges[0])):
            yield self._of(some)

    def _of(self, shares: Sequence[Share]) -> Array:
        factors = _Factors(Mask(self.seed.tobytes()))
        first = factors.draw(FIRST, _HEIGHT)
        whole, own = np.zeros((SECOND, len(shares)), np.uint64), []
        counts = own_counts(np.diff(self.edges))
        for count, (start, stop) in zip(counts, pairwise(self.edges.tolist()), strict=True):
            tensor = np.zeros_like(whole)
            for piece in blocks(start, stop, _HEIGHT * _WIDTH):
                reduced = np.column_stack([_first_stage(first, one, piece) for one in shares])
                tensor += _joined(factors.draw(SECOND, len(reduced)) @ _halves(reduced))
            whole += tensor
            own.append(tensor[:count])
        return np.vstack([whole, *own]).T


class _Factors:
    """Each is the difference of two bits of a key stream."""

    def __init__(self, stream: Mask) -> None:
        self._stream, self._used = stream, 0

    def draw(self, rows: int, columns: int) -> Array:
        span = slice(self._used, self._used + rows * columns // 32)
        self._used = span.stop
        bits = np.unpackbits(self._stream.read(span).view(np.uint8)).view(np.int8)
        return np.asarray(np.subtract(*bits.reshape(2, rows, columns), dtype=float))


def _first_stage(factors: Array, share: Share, piece: slice) -> Array:
    """The piece is laid out in rows, and the last row is filled with zeros."""
    width = -(-(piece.stop - piece.start) // _HEIGHT)
    total = np.zeros((FIRST, 2 * width))
    for block in blocks(piece.start, piece.stop, BLOCK // width * width):
        values = share.read(block)
        if missing := -len(values) % width:
            values = np.concatenate([values, np.zeros(missing, np.uint64)])
        row, rows = (block.start - piece.start) // width, len(values) // width
        total += factors[:, row : row + rows] @ _halves(values.reshape(rows, width))
    return _joined(total).reshape(-1)


def _halves(values: Array) -> Array:
    """BLAS multiplies only floats, and far faster than NumPy does integers."""
    return values.view("<u4").astype(float)


def _joined(halves: Array) -> Array:
    sums = halves.astype(np.int64).view(np.uint64)
    return np.asarray(sums[:, ::2] + (sums[:, 1::2] << np.uint64(32)))
