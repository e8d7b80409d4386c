"""The loop that bounds a review, compiled by Numba for this processor when this is imported.

It subtracts, multiplies and hashes in one go, where NumPy writes the differences out and reads them
twice more. Only the order of summation differs.
"""

import ctypes
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import xxhash

from fedwarden.errors import needs_extra
from fedwarden.numerics.executors import Threads
from fedwarden.numerics.jobs import Job, TensorSlice
from fedwarden.tensors import Array

with needs_extra("compiled"):
    import numba

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")
_ROWS = 16
"""The kernel takes this many arrays."""
_FLOAT = np.dtype(np.float32)


@dataclass(frozen=True)
class Compiled(Threads):
    """This process's cores, with a kernel for float32 tensors. Results are NumPy's to rounding.

    Where Numba is installed, it is the default for all but small rounds.
    """

    def map(self, work: Callable[[_Job], _Result], jobs: Iterable[_Job]) -> Iterator[_Result]:
        return super().map(work, map(_with_kernel, jobs))


def _with_kernel(job: Any) -> Any:
    return replace(job, kind=_CompiledSlice) if isinstance(job, Job) else job


class _CompiledSlice(TensorSlice):
    def sweep(
        self,
        coefficients: Array | None,
        total: Array,
        squares: Array | None = None,
        hashes: Array | None = None,
    ) -> None:
        if not self._suits():
            return super().sweep(coefficients, total, squares, hashes)
        n, padding = len(self.rows), -len(self.rows) % _ROWS
        if hashes is not None and _XXH3 is None:
            hashes += self.hashes(self.rows)
        into = hashes if hashes is not None and _XXH3 else np.zeros(0, np.uint64)
        # The global model stands for the missing rows, so their differences are zero.
        rows, (factors, sums) = (*self.rows, *[self.origin] * padding), np.zeros((2, n + padding))
        factors[:n] = 0 if coefficients is None else coefficients
        for start in range(0, n, _ROWS):
            some, seed = rows[start : start + _ROWS], np.uint64(self.seed)
            _sweep(some, start, n, self.origin, factors, total, sums, into, seed)
        if squares is not None:
            squares += sums[:n]
        return None

    def _suits(self) -> bool:
        return all(row.dtype == _FLOAT and row.flags.aligned for row in (self.origin, *self.rows))


def _find_xxh3() -> Any:
    """The C function behind `xxhash.xxh3_64_intdigest`, if this build of the package exports it.

    A call from Python hands its lock over for each row, which costs the threads a third of a pass.
    """
    probe = bytes(range(256)) * 9
    for name in "XXH3_64bits_withSeed_dispatch", "XXH3_64bits_withSeed":
        with suppress(AttributeError, KeyError, OSError):
            library = ctypes.CDLL(sys.modules[xxhash.xxh3_64_intdigest.__module__].__file__)
            function = _HASH((name, library))
            if function(probe, len(probe), 7) == xxhash.xxh3_64_intdigest(probe, 7):
                return function
    return None


_HASH = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint64)
_XXH3 = _find_xxh3()
_hash = _XXH3 or _HASH(lambda *_: 0)  # The kernel needs a function, even one that it never calls.
_ROW = numba.types.Array(numba.float32, 1, "C", readonly=True)
_UPDATES = numba.types.UniTuple(_ROW, _ROWS), numba.intp, numba.intp, _ROW  # type: ignore[no-untyped-call]
_SIGNATURE = *_UPDATES, numba.float64[::1], numba.float32[::1], numba.float64[::1]
_HASHING = numba.uint64[::1], numba.uint64


# Sums may be reordered, so that they use vector registers. NaN and infinity keep their meaning.
@numba.njit((*_SIGNATURE, *_HASHING), nogil=True, fastmath={"reassoc", "contract"})
def _sweep(
    rows: tuple[Array, ...],
    start: int,
    n: int,
    origin: Array,
    factors: Array,
    total: Array,
    squares: Array,
    hashes: Array,
    seed: np.uint64,
) -> None:
    """Four updates at a time. `rows` begin at number `start` of the n."""
    for row in range(0, min(_ROWS, n - start), 4):
        w0, w1, w2, w3, i = rows[row], rows[row + 1], rows[row + 2], rows[row + 3], start + row
        c0, c1 = np.float32(factors[i]), np.float32(factors[i + 1])
        c2, c3 = np.float32(factors[i + 2]), np.float32(factors[i + 3])
        s0 = s1 = s2 = s3 = np.float32(0)
        for k in range(origin.size):
            w = origin[k]
            u0, u1, u2, u3 = w0[k] - w, w1[k] - w, w2[k] - w, w3[k] - w
            s0, s1, s2, s3 = s0 + u0 * u0, s1 + u1 * u1, s2 + u2 * u2, s3 + u3 * u3
            total[k] += c0 * u0 + c1 * u1 + c2 * u2 + c3 * u3
        squares[i], squares[i + 1], squares[i + 2], squares[i + 3] = s0, s1, s2, s3
        for k in range(i, min(i + 4, hashes.size)):
            hashes[k] += _hash(rows[k - start].ctypes.data, 4 * origin.size, seed)
