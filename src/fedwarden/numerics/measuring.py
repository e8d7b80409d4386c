"""The jobs that measure updates, and how their results add up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from fedwarden.layout import Layout
from fedwarden.numerics.jobs import Job, TensorSlice
from fedwarden.tensors import Array


@dataclass(frozen=True)
class UpdateStats:
    """What one pass over n updates yields. A non-finite update spoils only its own entries."""

    gram: Array | None
    """n x n inner products of the parameters' differences, unless the round is too large."""
    squares: dict[str, Array]
    """For each float tensor, the n squared norms of its differences."""
    minima: dict[str, Array]
    """For each tensor of variances, the n lowest values, or 0 if that is lower."""
    hashes: Array
    """A hash of each update's bytes: the sum of its pieces' hashes, so any jobs give the same."""
    base_hash: int = 0

    def take(self, rows: Sequence[int]) -> "UpdateStats":
        """The inner products, the norms and the hashes of some of the updates."""
        index = np.asarray(rows, dtype=int)
        gram = None if self.gram is None else self.gram[np.ix_(index, index)]
        squares = {name: values[index] for name, values in self.squares.items()}
        return UpdateStats(gram, squares, {}, self.hashes[index])


@dataclass(frozen=True)
class StatsPass:
    """Every review's first pass. Its jobs must be cut at multiples of `SLICE_WIDTH`."""

    parameters: frozenset[str]
    floats: frozenset[str]
    variances: frozenset[str]
    with_gram: bool
    """If so, every job must hold all the updates."""

    @classmethod
    def of(cls, layout: Layout, *, with_gram: bool) -> "StatsPass":
        parameters, floats = frozenset(layout.parameters), frozenset(layout.floats)
        return cls(parameters, floats, frozenset(layout.variances), with_gram)

    def __call__(self, job: Job) -> tuple[slice, UpdateStats]:
        n = len(job.members)
        gram, hashes = np.zeros((n, n)) if self.with_gram else None, np.zeros(1 + n, np.uint64)
        squares: dict[str, Array] = {}
        minima: dict[str, Array] = {}
        with np.errstate(all="ignore"):
            for piece in job.slices():
                hashes += _hashes(piece)  # First, since it is the fastest to fill the cache.
                if (name := piece.name) in self.floats:
                    sums = _squares(piece, gram if name in self.parameters else None)
                    squares[name] = squares.get(name, 0) + sums
                if name in self.variances:
                    lows = np.array(piece.rows, float).reshape(n, piece.origin.size).min(axis=1)
                    minima[name] = np.fmin(minima.get(name, 0), lows)
        return job.rows, UpdateStats(gram, squares, minima, hashes[1:], int(hashes[0]))

    def total(
        self, n: int, layout: Layout, parts: Iterable[tuple[slice, UpdateStats]]
    ) -> UpdateStats:
        gram, hashes = np.zeros((n, n)) if self.with_gram else None, np.zeros(n, np.uint64)
        squares = {name: np.zeros(n) for name in layout.floats}
        minima = {name: np.zeros(n) for name in layout.variances}
        base_hash = 0
        for rows, part in parts:
            with np.errstate(all="ignore"):
                if gram is not None and part.gram is not None:
                    gram += part.gram
                for name, sums in part.squares.items():
                    squares[name][rows] += sums
            for name, lows in part.minima.items():
                minima[name][rows] = np.minimum(minima[name][rows], lows)
            hashes[rows] += part.hashes
            base_hash += part.base_hash * (rows.start == 0)
        return UpdateStats(gram, squares, minima, hashes, base_hash % 2**64)


def cross_products(left: int, job: Job) -> Array:
    """Of the job's first `left` differences with the rest, or with themselves if there is none."""
    n = len(job.members)
    with np.errstate(all="ignore"):
        if left == n:
            return sum((piece.gram() for piece in job.slices()), np.zeros((n, n)))
        blocks = (block for piece in job.slices() for _, block in piece.blocks())
        return sum((block[:left] @ block[left:].T for block in blocks), np.zeros((left, n - left)))


def products_with_extras(job: Job) -> tuple[slice, Array]:
    """Of each difference with each row of the extras."""
    products = np.zeros((len(job.members), len(job.extras[0])))
    with np.errstate(all="ignore"):
        for piece in job.slices():
            for columns, block in piece.blocks():
                products += block @ piece.extra[:, columns].T
    return job.rows, products


def values_at_extras(job: Job) -> Array:
    """The updates' values at the places in each span that its extra lists."""
    parts = [
        np.array([row[places] for row in rows], float).reshape(len(rows), len(places))
        for rows, places in zip(job.values(), job.extras, strict=True)
    ]
    return np.hstack(parts)


def _squares(piece: TensorSlice, gram: Array | None) -> Array:
    """The squared norms of the differences. Their inner products are added to `gram`."""
    if gram is None:
        return piece.squares()
    gram += (products := piece.gram())
    return products.diagonal()


def _hashes(piece: TensorSlice) -> Array:
    """Of the global model's bytes and then of each update's, seeded by where they lie."""
    seed = xxhash.xxh3_64_intdigest(piece.name.encode(errors="replace"), piece.columns.start)
    # The arrays go as they are, since bfloat16 has no memoryview.
    rows: Iterable[Any] = map(np.ascontiguousarray, (piece.origin, *piece.rows))
    return np.array([xxhash.xxh3_64_intdigest(row, seed) for row in rows], np.uint64)
