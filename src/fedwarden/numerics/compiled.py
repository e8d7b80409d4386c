"""The loop that bounds a review, compiled by Numba for this processor when this is imported.

It subtracts, multiplies, hashes and samples at once, where NumPy writes the differences out and
reads them twice more. It takes a whole job in one call, so that threads seldom hand Python's lock
over. Only the order of summation differs.
"""

import ctypes
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any, TypeVar

import numpy as np
import xxhash

from fedwarden.errors import needs_extra
from fedwarden.numerics.executors import Threads
from fedwarden.numerics.jobs import SLICE_WIDTH, Job, Readings, TensorSlice
from fedwarden.tensors import Array

with needs_extra("compiled"):
    import numba
    from numba.extending import intrinsic

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")
_FLOAT = np.dtype(np.float32)
_GROUP = 4
"""The kernel takes this many updates at a time."""
_SIZE, _TOTAL, _ORIGIN, _ROWS = range(4)
"""The columns of its table, which has a row for each piece. All but the first are addresses."""


@dataclass(frozen=True)
class Compiled(Threads):
    """This process's cores, with a kernel for float32 tensors. Results are NumPy's to rounding.

    Where Numba is installed, it is the default for all but small rounds.
    """

    def map(self, work: Callable[[_Job], _Result], jobs: Iterable[_Job]) -> Iterator[_Result]:
        return super().map(work, map(_with_kernel, jobs))


def _with_kernel(job: Any) -> Any:
    return _CompiledJob(**vars(job)) if isinstance(job, Job) else job


class _CompiledJob(Job):
    def sweep(
        self,
        pieces: Sequence[TensorSlice],
        coefficients: Array | None,
        totals: Sequence[Array],
        places: Sequence[Array] = (),
    ) -> list[Readings]:
        suits, found = list(map(_suits, pieces, totals)), {}
        for suited, sweep in (True, _compiled_sweep), (False, super().sweep):
            chosen = [one == suited for one in suits]
            some, sums = list(compress(pieces, chosen)), list(compress(totals, chosen))
            at = list(compress(places, chosen))
            found[suited] = iter(sweep(some, coefficients, sums, at) if some else ())
        return [next(found[suited]) for suited in suits] if places else []


def _suits(piece: TensorSlice, total: Array) -> bool:
    """The kernel reads and writes by address, so nothing else may reach it."""
    return total.flags.writeable and all(
        row.dtype == _FLOAT
        and row.size == total.size
        and row.flags.c_contiguous
        and row.flags.aligned
        for row in (total, piece.origin, *piece.rows)
    )


def _compiled_sweep(
    pieces: Sequence[TensorSlice],
    coefficients: Array | None,
    totals: Sequence[Array],
    places: Sequence[Array],
) -> list[Readings]:
    n, table = len(pieces[0].rows), np.array(list(map(_entry, pieces, totals)), np.intp)
    factors = np.zeros(n + -n % _GROUP, np.float32)
    factors[:n] = 0 if coefficients is None else coefficients
    hashed = pieces if places and _XXH3 else ()
    seeds = np.array([seed for piece in hashed for seed in piece.seeds()], np.uint64)
    edges = np.cumsum([0, *map(len, places)], dtype=np.intp)
    squares, hashes = np.zeros((len(places), n)), np.zeros((len(places), n + 1), np.uint64)
    flat, sampled = np.concatenate([edges[:0], *places]), np.empty((n, edges[-1]), np.float32)
    _sweep(table, factors, seeds, flat, edges, squares, hashes, sampled)
    if places and not _XXH3:
        hashes[:] = [piece.hashes([*piece.rows, piece.origin]) for piece in pieces]
    samples = (sampled[:, start:stop] for start, stop in pairwise(edges.tolist()))
    return list(map(Readings, squares, hashes, samples))


def _entry(piece: TensorSlice, total: Array) -> list[int]:
    """The global model fills the last group of updates, with differences of zero."""
    arrays = total, piece.origin, *piece.rows, *[piece.origin] * (-len(piece.rows) % _GROUP)
    return [total.size, *(one.ctypes.data for one in arrays)]


def _find_xxh3() -> Any:
    """The C function behind `xxhash.xxh3_64_intdigest`, if this build of the package exports it."""
    probe = np.arange(600, dtype=np.int32)
    expected = xxhash.xxh3_64_intdigest(probe.data, 7)
    for name in "XXH3_64bits_withSeed_dispatch", "XXH3_64bits_withSeed":
        with suppress(AttributeError, KeyError, OSError):
            library = ctypes.CDLL(sys.modules[xxhash.xxh3_64_intdigest.__module__].__file__)
            function = _HASH((name, library))
            if function(probe.ctypes.data, probe.nbytes, 7) == expected:
                return function
    return None


_HASH = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_ssize_t, ctypes.c_size_t, ctypes.c_uint64)
_XXH3 = _find_xxh3()
_hash = _XXH3 or _HASH(lambda *_: 0)  # The kernel needs a function, even one that it never calls.


def _as_pointer(_: Any, address: Any) -> Any:
    """Numba has no cast from an address to its float32 values, so this emits one."""

    def cast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.float32)(address), cast  # type: ignore[no-untyped-call]


_pointer: Any = intrinsic(_as_pointer)


# Sums may be reordered, so that they use vector registers. NaN and infinity keep their meaning.
@numba.njit(
    "intp[:, ::1], f4[::1], u8[::1], intp[::1], intp[::1], f8[:, ::1], u8[:, ::1], f4[:, ::1]",
    nogil=True,
    fastmath={"reassoc", "contract"},
)
def _sweep(
    table: Array,
    factors: Array,
    seeds: Array,
    places: Array,
    edges: Array,
    squares: Array,
    hashes: Array,
    sampled: Array,
) -> None:
    """`edges` cut `places` into the pieces'. Without rows, `squares` and the rest are not noted."""
    n, part = len(sampled), 0
    for piece in range(len(table)):
        length, noted = table[piece, _SIZE], len(squares) > 0
        last = edges[piece] if noted else 0
        for start in range(0, length, SLICE_WIDTH):
            size, first = min(SLICE_WIDTH, length - start), last
            while noted and last < edges[piece + 1] and places[last] < start + size:
                last += 1
            at = table[piece] + 4 * start
            total, origin = _pointer(at[_TOTAL]), _pointer(at[_ORIGIN])
            for k in range(size):
                total[k] = 0
            for i in range(0, n, _GROUP):
                w0, w1 = _pointer(at[_ROWS + i]), _pointer(at[_ROWS + i + 1])
                w2, w3 = _pointer(at[_ROWS + i + 2]), _pointer(at[_ROWS + i + 3])
                c0, c1, c2, c3 = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
                s0 = s1 = s2 = s3 = np.float32(0)
                for k in range(size):
                    w = origin[k]
                    u0, u1, u2, u3 = w0[k] - w, w1[k] - w, w2[k] - w, w3[k] - w
                    s0, s1, s2, s3 = s0 + u0 * u0, s1 + u1 * u1, s2 + u2 * u2, s3 + u3 * u3
                    total[k] += c0 * u0 + c1 * u1 + c2 * u2 + c3 * u3
                for row in range(i, min(i + _GROUP, n) * noted):
                    squares[piece, row] += (s0, s1, s2, s3)[row - i]
                    if seeds.size:
                        hashes[piece, row] += _hash(at[_ROWS + row], 4 * size, seeds[part])
                    for k in range(first, last):
                        sampled[row, k] = _pointer(at[_ROWS + row])[places[k] - start]
            if seeds.size:
                hashes[piece, n] += _hash(at[_ORIGIN], 4 * size, seeds[part])
            part += 1
