"""A pass over a round, cut into jobs: each is some columns of some updates, and nothing else."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import xxhash

from fedwarden.stored_weights import Span, StoredWeights
from fedwarden.tensors import Array, Arrays

BAND = 128
"""The most updates in a job that need not hold them all."""
SLICE_WIDTH = 1 << 16
"""The columns that are hashed at a time. Fingerprints are stored, and depend on it."""
_MIN_COLUMNS = 1 << 10  # On shorter rows, calling NumPy costs more than the arithmetic.
_BLOCK_VALUES = 1 << 20  # With fewer, threads spend their time handing Python's lock over.
_CACHE_LINE = 64
_hash: Callable[[Any, int], int] = xxhash.xxh3_64_intdigest
"""Arrays go to it as they are, since bfloat16 has no memoryview."""


class Scratch:
    """The memory that one job's blocks share."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def matrix(self, rows: int, columns: int, dtype: np.dtype[Any]) -> Array:
        """Its rows begin on cache lines, which wide stores would otherwise straddle.

        They lie an odd number of lines apart, so that a column's values do not compete for one set.
        """
        stride = (-(-columns * dtype.itemsize // _CACHE_LINE) | 1) * _CACHE_LINE
        if self._memory.size < rows * stride:
            memory = np.empty(rows * stride + _CACHE_LINE, np.uint8)
            self._memory = memory[-memory.ctypes.data % _CACHE_LINE :]
        return np.ndarray((rows, columns), dtype, self._memory.data, 0, (stride, dtype.itemsize))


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
    scratch: Scratch

    def parts(self) -> Iterator[tuple[slice, "TensorSlice"]]:
        """Ranges of `SLICE_WIDTH` columns at most, within it."""
        start, name, scratch = self.columns.start, self.name, self.scratch
        for part in blocks(0, self.origin.size, SLICE_WIDTH):
            columns, extra = slice(start + part.start, start + part.stop), self.extra[..., part]
            rows = self.rows if self.origin.size <= SLICE_WIDTH else [x[part] for x in self.rows]
            yield part, TensorSlice(name, columns, self.origin[part], rows, extra, scratch)

    def bands(self) -> Iterator[tuple[slice, Self]]:
        """As many updates at a time as fit the cache."""
        height = _BLOCK_VALUES // max(1, self.origin.size)
        for rows in bands(len(self.rows), height):
            yield rows, self if len(self.rows) <= height else replace(self, rows=self.rows[rows])

    def blocks(self, hashes: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """Ranges of the slice that fit the cache, and the n x b differences there.

        A block is at least float32. The caller may overwrite it, and the next one will.
        Each row's hash is added to `hashes` while the row is in the cache.
        """
        size, dtype, n = self.origin.size, working_dtype(self.origin), len(self.rows)
        width = size if n * size <= _BLOCK_VALUES else _width(_BLOCK_VALUES, n)
        for start in range(0, size, width):
            columns = slice(start, min(start + width, size))
            origin = self.origin[columns].astype(dtype, copy=False)
            block = self.scratch.matrix(n, origin.size, dtype)
            found, seed = [], self.seeds()[0] if hashes is not None and not start else None
            for row, out in zip(self.rows, block, strict=True):
                np.subtract(row[columns], origin, out, dtype=dtype, casting="unsafe")
                found.append(0 if seed is None else _hash(row, seed))
            if hashes is not None:
                hashes += np.array(found, np.uint64)
            yield columns, block

    def gram(self) -> Array:
        """The n x n inner products of the differences."""
        products = (block @ block.T for _, block in self.blocks())
        return sum(products, np.zeros((len(self.rows), len(self.rows))))

    def seeds(self) -> list[int]:
        """Of each part's hashes, so that they depend on where the bytes lie."""
        name, span = self.name.encode(errors="replace"), self.columns
        return [_hash(name, start) for start in range(span.start, span.stop, SLICE_WIDTH)]

    def hashes(self, rows: Sequence[Array]) -> Array:
        """For each of those rows, the sum of its parts' hashes."""
        parts = list(zip(blocks(0, self.origin.size, SLICE_WIDTH), self.seeds(), strict=True))
        found = [sum(_hash(row[part], seed) for part, seed in parts) % 2**64 for row in rows]
        return np.array(found, np.uint64)

    def sample(self, places: Array) -> Array:
        """n x k: the updates' own values there. Only float32 ones are not widened."""
        narrow = all(row.dtype == np.float32 for row in self.rows)
        found = np.empty((len(self.rows), len(places)), np.float32 if narrow else float)
        for row, out in zip(self.rows, found, strict=True):
            out[:] = row.take(places)
        return found

    def empty(self) -> Array:
        """Room for a step."""
        return np.empty(self.origin.size, working_dtype(self.origin))

    def reduced(self, reduce: Callable[[Array], Array]) -> Array:
        """reduce(U)."""
        step = self.empty()
        for columns, part in self.parts():
            for within, block in part.blocks():
                step[columns][within] = reduce(block)
        return step


@dataclass(frozen=True)
class Readings:
    """What a sweep notes of n updates in one `TensorSlice`."""

    squares: Array
    """‖uᵢ‖²."""
    hashes: Array
    """n + 1. The last is the global model's."""
    sampled: Array
    """The updates' own values at some places."""


@dataclass(frozen=True)
class Job:
    """Some columns of some updates. It views those in memory, and reads stored ones as it runs.

    An executor may bring its own arithmetic, as a subclass with another `sweep`.
    """

    rows: slice
    """Which of the round's updates."""
    spans: Sequence[Span]
    origins: Sequence[Array]
    members: Sequence[StoredWeights | Sequence[Array]]
    extras: Sequence[Array] = ()

    def loaded(self, each: Callable[..., Iterable[Any]] = map) -> "Job":
        """The same job with its stored updates read. `each` may read them side by side."""
        return replace(self, members=list(each(self._read, self.members)))

    def _read(self, member: StoredWeights | Sequence[Array]) -> Sequence[Array]:
        if isinstance(member, Sequence):
            return member
        return list(map(np.ascontiguousarray, member.read(self.spans)))

    def pieces(self) -> list[TensorSlice]:
        """One for each span."""
        scratch, extras = Scratch(), self.extras or self.origins
        values = list(zip(*map(self._read, self.members), strict=True)) or [()] * len(self.spans)
        each = zip(self.spans, self.origins, values, extras, strict=True)
        return [TensorSlice(*span, origin, rows, x, scratch) for span, origin, rows, x in each]

    def slices(self) -> Iterator[TensorSlice]:
        """The same, cut into parts."""
        return (part for piece in self.pieces() for _, part in piece.parts())

    def sweep(
        self,
        pieces: Sequence[TensorSlice],
        coefficients: Array | None,
        totals: Sequence[Array],
        places: Sequence[Array] = (),
    ) -> list[Readings]:
        """Write each piece's Σ cᵢuᵢ to its total. Given each one's `places`, also take readings."""
        found = []
        for number, (piece, total) in enumerate(zip(pieces, totals, strict=True)):
            squares, hashes = np.zeros(len(piece.rows)), np.zeros(len(piece.rows) + 1, np.uint64)
            for columns, part in piece.parts():
                total[columns] = 0
                for rows, band in part.bands():
                    for within, block in band.blocks(hashes[rows] if places else None):
                        if places:
                            squares[rows] += (block[:, None] @ block[:, :, None]).reshape(-1)
                        if coefficients is not None:
                            total[columns][within] += coefficients[rows].astype(block.dtype) @ block
            if places:
                hashes[-1:] = piece.hashes([piece.origin])
                found.append(Readings(squares, hashes, piece.sample(places[number])))
        return found


def make_jobs(
    base: Arrays,
    members: Sequence[Arrays],
    spans: Iterable[Span],
    job_bytes: int,
    height: int,
    extra: Callable[[str, slice], Array] | None = None,
    extra_rows: int = 0,
) -> Iterator[Job]:
    """Jobs of `height` updates at most, over those spans: by columns, and then by rows.

    `extra` gives a span's `TensorSlice.extra`, which is as large as `extra_rows` updates.
    """
    height = max(1, min(height, len(members)))
    stored = {row: one for row, one in enumerate(members) if isinstance(one, StoredWeights)}
    held = [base, *(one for row, one in enumerate(members) if row not in stored)]

    @lru_cache(1)
    def flat(name: str) -> list[Array]:
        """Flattening copies a tensor whose values are in another order, so it is done once."""
        return [one[name].ravel() for one in held]

    def within(name: str, part: slice) -> list[Array]:
        is_whole = part.stop - part.start == base[name].size
        return flat(name) if is_whole else [row[part] for row in flat(name)]

    for some in packed(spans, _width(job_bytes // 4, height + extra_rows)):
        in_memory = zip(*(within(*span) for span in some), strict=True)
        origins = next(in_memory)
        parts = [stored[row] if row in stored else next(in_memory) for row in range(len(members))]
        extras = [extra(*span) for span in some] if extra else []
        for start in range(0, len(members) or 1, height):
            rows = slice(start, min(start + height, len(members)))
            yield Job(rows, some, origins, parts[rows], extras)


def whole(base: Arrays, names: Iterable[str]) -> list[Span]:
    return [(name, slice(0, base[name].size)) for name in names]


def bands(count: int, height: int = BAND) -> list[slice]:
    """That many rows, a few at a time."""
    return list(blocks(0, count, height))


def blocks(start: int, stop: int, width: int) -> Iterator[slice]:
    return (slice(at, min(at + width, stop)) for at in range(start, stop, width))


def working_dtype(array: Array) -> np.dtype[np.floating]:
    """Arithmetic is float32, or float64 for float64 tensors."""
    return np.dtype(np.float64 if array.dtype == np.float64 else np.float32)


def _width(values: int, rows: int) -> int:
    """The power of two of columns at which that many rows hold at most these values."""
    return max(_MIN_COLUMNS, 1 << (values // max(1, rows)).bit_length() >> 1)


def packed(spans: Iterable[Span], width: int) -> Iterator[list[Span]]:
    """Short spans share a job, since each job is one request for each stored update."""
    some: list[Span] = []
    room = width
    for name, columns in spans:
        for start in range(columns.start, columns.stop, width):
            stop = min(start + width, columns.stop)
            if stop - start > room:
                yield some
                some, room = [], width
            some.append((name, slice(start, stop)))
            room -= stop - start
    if some:
        yield some
