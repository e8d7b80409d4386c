"""The two loops that bound a review, compiled by Numba for this processor when this is imported.

Each subtracts and multiplies in one go, where NumPy writes the differences out and BLAS copies
them twice more. Only the order of summation differs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.numerics.executors import Threads
from fedwarden.numerics.jobs import Job, TensorSlice
from fedwarden.tensors import Array

with needs_extra("compiled"):
    import numba

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")
_ROWS = 32
"""A kernel takes this many arrays. For more updates, BLAS forms their Gram matrix as fast."""
_COLUMNS = 4096  # This many columns of every update stay in a core's cache.
_FLOAT = np.dtype(np.float32)


@dataclass(frozen=True)
class Compiled(Threads):
    """This process's cores, with kernels for float32 tensors. Results are NumPy's to rounding."""

    def map(self, work: Callable[[_Job], _Result], jobs: Iterable[_Job]) -> Iterator[_Result]:
        return super().map(work, map(_with_kernels, jobs))


def _with_kernels(job: Any) -> Any:
    return replace(job, kind=_CompiledSlice) if isinstance(job, Job) else job


class _CompiledSlice(TensorSlice):
    def gram(self) -> Array:
        if (n := len(self.rows)) > _ROWS or not self._suits():
            return super().gram()
        lower = np.zeros((_ROWS, _ROWS))
        _add_products(self._padded(self.rows), n, self.origin, lower)
        return np.asarray(np.where(_BELOW[:n, :n], lower[:n, :n], lower[:n, :n].T))

    def mix(self, coefficients: Array) -> Array:
        if not self._suits():
            return super().mix(coefficients)
        total = np.zeros(self.origin.size, _FLOAT)
        for start in range(0, len(self.rows), _ROWS):
            rows, factors = self.rows[start : start + _ROWS], np.zeros(_ROWS, _FLOAT)
            factors[: len(rows)] = coefficients[start : start + _ROWS]
            _add_mix(self._padded(rows), len(rows), self.origin, factors, total)
        return total

    def _suits(self) -> bool:
        return all(
            row.dtype == _FLOAT and row.flags.c_contiguous and row.flags.aligned
            for row in (self.origin, *self.rows)
        )

    def _padded(self, rows: Sequence[Array]) -> tuple[Array, ...]:
        """The global model stands for the missing rows, so their differences are zero."""
        return (*rows, *[self.origin] * (_ROWS - len(rows)))


_BELOW = np.tri(_ROWS, dtype=bool)
_ROW = numba.types.Array(numba.float32, 1, "C", readonly=True)
_UPDATES = numba.types.UniTuple(_ROW, _ROWS), numba.intp, _ROW  # type: ignore[no-untyped-call]


@numba.njit(inline="always")
def _four(rows: tuple[Array, ...], i: int, start: int) -> tuple[Array, Array, Array, Array]:
    return rows[i][start:], rows[i + 1][start:], rows[i + 2][start:], rows[i + 3][start:]


# Sums may be reordered, so that they use vector registers. NaN and infinity keep their meaning.
@numba.njit((*_UPDATES, numba.float64[:, ::1]), nogil=True, fastmath={"reassoc", "contract"})
def _add_products(rows: tuple[Array, ...], n: int, origin: Array, lower: Array) -> None:
    """The lower triangle of the Gram matrix, in tiles of 4 x 4 whose sums stay in registers.

    Each tile subtracts anew, which costs less than writing the differences out.
    """
    for start in range(0, origin.size, _COLUMNS):
        w = origin[start : start + _COLUMNS]
        for i in range(0, n, 4):
            p0, p1, p2, p3 = _four(rows, i, start)
            for j in range(i, -1, -4):
                q0, q1, q2, q3 = _four(rows, j, start)
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = np.float32(0)
                c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = np.float32(0)
                for k in range(w.size):
                    a, b, c, d = p0[k] - w[k], p1[k] - w[k], p2[k] - w[k], p3[k] - w[k]
                    x0, x1, x2, x3 = q0[k] - w[k], q1[k] - w[k], q2[k] - w[k], q3[k] - w[k]
                    a0, a1, a2, a3 = a0 + a * x0, a1 + a * x1, a2 + a * x2, a3 + a * x3
                    b0, b1, b2, b3 = b0 + b * x0, b1 + b * x1, b2 + b * x2, b3 + b * x3
                    c0, c1, c2, c3 = c0 + c * x0, c1 + c * x1, c2 + c * x2, c3 + c * x3
                    d0, d1, d2, d3 = d0 + d * x0, d1 + d * x1, d2 + d * x2, d3 + d * x3
                tile = a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3
                for k in range(16):
                    lower[i + k // 4, j + k % 4] += tile[k]


@numba.njit((*_UPDATES, _ROW, numba.float32[::1]), nogil=True)
def _add_mix(rows: tuple[Array, ...], n: int, origin: Array, factors: Array, total: Array) -> None:
    """Σ cᵢ(wᵢ − w), four updates at a time."""
    for i in range(0, n, 4):
        w0, w1, w2, w3 = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        c0, c1, c2, c3 = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        for k in range(total.size):
            w = origin[k]
            total[k] += c0 * (w0[k] - w) + c1 * (w1[k] - w) + c2 * (w2[k] - w) + c3 * (w3[k] - w)
