"""The jobs that measure updates, and how their results add up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.layout import Layout
from fedwarden.numerics.jobs import Job
from fedwarden.stored_weights import Span
from fedwarden.tensors import Array, Arrays


@dataclass(frozen=True)
class UpdateStats:
    """What one pass over n updates yields. A non-finite update spoils only its own entries."""

    gram: Array | None
    """n x n inner products of the parameters' differences, if they were asked for."""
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
class Surveyed:
    """What one job of a `Survey` finds."""

    rows: slice
    stats: UpdateStats
    steps: Sequence[tuple[Span, Array]]
    """Its rows' part of the average."""
    sampled: Array
    """Their values at the places that the job's extras list."""


@dataclass(frozen=True)
class Survey:
    """Every review's first pass. Its jobs must be cut at multiples of `SLICE_WIDTH`."""

    parameters: frozenset[str]
    floats: frozenset[str]
    variances: frozenset[str]
    with_gram: bool
    """If so, every job must hold all the updates."""
    shares: Array | None
    """Of each update in an average, if one is wanted."""
    average: Arrays
    """Its flat tensors, if the jobs can write to them. Otherwise they return their parts."""

    @classmethod
    def of(
        cls, layout: Layout, shares: Array | None, average: Arrays, *, with_gram: bool
    ) -> "Survey":
        parameters, floats = frozenset(layout.parameters), frozenset(layout.floats)
        return cls(parameters, floats, frozenset(layout.variances), with_gram, shares, average)

    def __call__(self, job: Job) -> Surveyed:
        job, n, steps = job.loaded(), len(job.members), []
        shares = None if self.shares is None else self.shares[job.rows]
        gram, hashes = np.zeros((n, n)) if self.with_gram else None, np.zeros(n, np.uint64)
        squares = {name: np.zeros(n) for name, _ in job.spans if name in self.floats}
        minima: dict[str, Array] = {}
        base_hash = 0
        with np.errstate(all="ignore"):
            for piece in job.slices():
                name = piece.name
                total = self.average[name][piece.columns] if name in self.average else piece.zeros()
                base_hash += piece.hashes([piece.origin]).item()
                if name not in squares:
                    hashes += piece.hashes(piece.rows)
                    continue
                for rows, band in piece.bands():
                    some = None if shares is None else shares[rows]
                    band.sweep(some, total, squares[name][rows], hashes[rows])
                if shares is not None and not self.average:
                    steps.append(((name, piece.columns), total))
                if gram is not None and name in self.parameters:
                    gram += piece.gram()
                if name in self.variances:
                    lows = np.array(piece.rows, float).reshape(n, piece.origin.size).min(axis=1)
                    minima[name] = np.fmin(minima.get(name, 0), lows)
        stats = UpdateStats(gram, squares, minima, hashes, base_hash)
        return Surveyed(job.rows, stats, steps, values_at_extras(job))

    def total(
        self, n: int, layout: Layout, parts: Iterable[Surveyed], average: Arrays
    ) -> tuple[UpdateStats, Array]:
        """The statistics, and the sampled values. The average is written to those flat tensors."""
        gram, hashes = np.zeros((n, n)) if self.with_gram else None, np.zeros(n, np.uint64)
        squares = {name: np.zeros(n) for name in layout.floats}
        minima = {name: np.zeros(n) for name in layout.variances}
        base_hash, sampled = 0, [np.zeros((n, 0), np.float32)]
        for each in parts:
            rows, part = each.rows, each.stats
            with np.errstate(all="ignore"):
                if gram is not None and part.gram is not None:
                    gram += part.gram
                for name, sums in part.squares.items():
                    squares[name][rows] += sums
                for (name, columns), step in each.steps:
                    average[name][columns] = average[name][columns] + step if rows.start else step
            for name, lows in part.minima.items():
                minima[name][rows] = np.minimum(minima[name][rows], lows)
            hashes[rows] += part.hashes
            base_hash += part.base_hash * (rows.start == 0)
            sampled += [each.sampled] if each.sampled.size else []
        return UpdateStats(gram, squares, minima, hashes, base_hash % 2**64), np.hstack(sampled)


def cross_products(left: int, job: Job) -> Array:
    """Of the job's first `left` differences with the rest, or with themselves if there is none."""
    n = len(job.members)
    with np.errstate(all="ignore"):
        if left == n:
            return sum((piece.gram() for piece in job.slices()), np.zeros((n, n)))
        blocks = (block for piece in job.slices() for _, block in piece.blocks())
        return sum((block[:left] @ block[left:].T for block in blocks), np.zeros((left, n - left)))


def products_with_extras(ends: Array, job: Job) -> tuple[slice, Array]:
    """Of each difference with each row of the extras, which are sets that stop at those `ends`."""
    products = np.zeros((len(job.members), len(job.extras[0])))
    with np.errstate(all="ignore"):
        for piece in job.slices():
            for columns, block in piece.blocks():
                sets = np.split(piece.extra[:, columns], ends[:-1])
                products += np.hstack([block @ vectors.T for vectors in sets])
    return job.rows, products


def values_at_extras(job: Job) -> Array:
    """The updates' values at the places in each span that its extra lists, if it has one."""
    spans = [one for one in zip(job.values(), job.extras, strict=False) if len(one[1])]
    narrow = all(row.dtype == np.float32 for rows, _ in spans for row in rows)
    shape = len(job.members), sum(len(places) for _, places in spans)
    found, stop = np.empty(shape, np.float32 if narrow else float), 0
    for rows, places in spans:
        for row, out in zip(rows, found[:, stop : (stop := stop + len(places))], strict=True):
            out[:] = row.take(places)
    return found
