"""A pass over a round, cut into jobs: each is some columns of some updates, and nothing else."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fedwarden.stored_weights import Span, StoredWeights
from fedwarden.tensors import Array, Arrays

SLICE_WIDTH = 1 << 16
"""The most columns in a `TensorSlice`. Fingerprints are stored, and depend on it."""
_MIN_COLUMNS = 1 << 10  # On shorter rows, calling NumPy costs more than the arithmetic.
_BLOCK_VALUES = 1 << 20  # With fewer, threads spend their time handing Python's lock over.
_CACHE_LINE = 64


@dataclass(frozen=True)
class TensorSlice:
    """Some columns of one tensor in a job's updates, in memory."""

    name: str
    columns: slice
    origin: Array
    """The global model's values there."""
    rows: Sequence[Array]
    extra: Array
    """Whatever else the pass needs there, along its last axis."""
    scratch: Array

    def blocks(self) -> Iterator[tuple[slice, Array]]:
        """Ranges of the slice that fit the cache, and the n x b differences there.

        A block is at least float32. The caller may overwrite it, and the next one will.
        """
        size, dtype = self.origin.size, working_dtype(self.origin)
        width = self.scratch.shape[1] // dtype.itemsize
        for start in range(0, size, width):
            columns = slice(start, min(start + width, size))
            origin = self.origin[columns].astype(dtype, copy=False)
            block = self.scratch[:, : origin.nbytes].view(dtype)
            for row, out in zip(self.rows, block, strict=True):
                np.subtract(row[columns], origin, out, dtype=dtype, casting="unsafe")
            yield columns, block

    def gram(self) -> Array:
        """The n x n inner products of the differences."""
        products = (block @ block.T for _, block in self.blocks())
        return sum(products, np.zeros((len(self.rows), len(self.rows))))

    def squares(self) -> Array:
        """The diagonal of that."""
        sums = ((block[:, None] @ block[:, :, None]).reshape(-1) for _, block in self.blocks())
        return sum(sums, np.zeros(len(self.rows)))

    def mix(self, coefficients: Array) -> Array:
        """Σ cᵢuᵢ."""
        return self.reduced(coefficients.astype(working_dtype(self.origin)).__matmul__)

    def reduced(self, reduce: Callable[[Array], Array]) -> Array:
        """reduce(U)."""
        step = np.empty(self.origin.size, working_dtype(self.origin))
        for columns, block in self.blocks():
            step[columns] = reduce(block)
        return step


@dataclass(frozen=True)
class Job:
    """Some columns of some updates. It views those in memory, and reads stored ones as it runs."""

    rows: slice
    """Which of the round's updates."""
    spans: Sequence[Span]
    origins: Sequence[Array]
    members: Sequence[StoredWeights | Sequence[Array]]
    extras: Sequence[Array] = ()
    kind: type[TensorSlice] = TensorSlice
    """An executor may bring its own arithmetic."""

    def values(self) -> Iterator[Sequence[Array]]:
        """For each span, every update's values."""
        members = [
            one.read(self.spans) if isinstance(one, StoredWeights) else one for one in self.members
        ]
        return ([member[k] for member in members] for k in range(len(self.spans)))

    def slices(self) -> Iterator[TensorSlice]:
        widest = max(origin.size for origin in self.origins)
        width = min(SLICE_WIDTH, _width(_BLOCK_VALUES, len(self.members)), 2 * widest)
        scratch = _scratch(len(self.members), 4 * width)
        extras = self.extras or self.origins
        for (name, span), origin, rows, extra in zip(
            self.spans, self.origins, self.values(), extras, strict=True
        ):
            for start in range(0, origin.size, SLICE_WIDTH):
                part = slice(start, min(start + SLICE_WIDTH, origin.size))
                columns = slice(span.start + part.start, span.start + part.stop)
                parts = rows if origin.size <= SLICE_WIDTH else [row[part] for row in rows]
                yield self.kind(name, columns, origin[part], parts, extra[..., part], scratch)


def make_jobs(
    base: Arrays,
    members: Sequence[Arrays],
    names: Iterable[str],
    job_bytes: int,
    height: int,
    extra: Callable[[str, slice], Array] | None = None,
) -> Iterator[Job]:
    """Jobs of `height` updates at most, over the named tensors: by columns, and then by rows.

    `extra` gives a span's `TensorSlice.extra`.
    """
    height = max(1, min(height, len(members)))
    stored = {row: one for row, one in enumerate(members) if isinstance(one, StoredWeights)}
    held = [base, *(one for row, one in enumerate(members) if row not in stored)]

    @lru_cache(1)
    def flat(name: str) -> list[Array]:
        """Flattening copies a tensor whose values are in another order, so it is done once."""
        return [one[name].ravel() for one in held]

    def within(name: str, part: slice) -> list[Array]:
        whole = part.stop - part.start == base[name].size
        return flat(name) if whole else [row[part] for row in flat(name)]

    for spans in _spans(base, names, _width(job_bytes // 4, height)):
        in_memory = zip(*(within(*span) for span in spans), strict=True)
        origins = next(in_memory)
        parts = [stored[row] if row in stored else next(in_memory) for row in range(len(members))]
        extras = [extra(*span) for span in spans] if extra else []
        for start in range(0, len(members) or 1, height):
            rows = slice(start, min(start + height, len(members)))
            yield Job(rows, spans, origins, parts[rows], extras)


def working_dtype(array: Array) -> np.dtype[np.floating]:
    """Arithmetic is float32, or float64 for float64 tensors."""
    return np.dtype(np.float64 if array.dtype == np.float64 else np.float32)


def _width(values: int, rows: int) -> int:
    """The power of two of columns at which that many rows hold at most these values."""
    return max(_MIN_COLUMNS, 1 << (values // max(1, rows)).bit_length() >> 1)


def _spans(base: Arrays, names: Iterable[str], width: int) -> Iterator[list[Span]]:
    """Small tensors share a job, since each job is one request for each stored update."""
    spans: list[Span] = []
    room = width
    for name in names:
        for start in range(0, size := base[name].size, width):
            stop = min(start + width, size)
            if stop - start > room:
                yield spans
                spans, room = [], width
            spans.append((name, slice(start, stop)))
            room -= stop - start
    if spans:
        yield spans


def _scratch(rows: int, row_bytes: int) -> Array:
    """Rows of bytes that begin on cache lines, which wide stores would otherwise straddle.

    Rows lie an odd number of lines apart, so that a column's values do not compete for one set.
    """
    stride = (-(-row_bytes // _CACHE_LINE) | 1) * _CACHE_LINE
    memory = np.empty(rows * stride + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return np.ndarray((rows, row_bytes), np.uint8, memory.data, start, (stride, 1))
