"""The jobs that measure updates, and how their results add up."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.layout import Layout
from fedwarden.numerics.jobs import Job, TensorSlice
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

    @classmethod
    def joined(cls, parts: Sequence["UpdateStats"], rows: Sequence[int]) -> "UpdateStats":
        """Those rows of several passes, one after another, over other updates of one model."""

        def each(by_tensor: Sequence[Arrays]) -> dict[str, Array]:
            return {k: np.concatenate([one[k] for one in by_tensor])[rows] for k in by_tensor[0]}

        squares, minima = each([one.squares for one in parts]), each([one.minima for one in parts])
        hashes = np.concatenate([one.hashes for one in parts])[rows]
        return cls(None, squares, minima, hashes, parts[0].base_hash)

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
    sampled: Sequence[Array]
    """Their values at those of the survey's places that lie in the job."""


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
    places: Mapping[str, Array]
    """Where the updates are sampled, in rising order within each flat tensor."""

    @classmethod
    def of(
        cls,
        layout: Layout,
        shares: Array | None,
        average: Arrays,
        places: Mapping[str, Array],
        *,
        with_gram: bool,
    ) -> "Survey":
        parameters, floats = frozenset(layout.parameters), frozenset(layout.floats)
        variances = frozenset(layout.variances)
        return cls(parameters, floats, variances, with_gram, shares, average, places)

    def __call__(self, job: Job) -> Surveyed:
        n, pieces = len(job.members), job.pieces()
        floats = [piece for piece in pieces if piece.name in self.floats]
        shares = None if self.shares is None else self.shares[job.rows]
        totals = [self.average[x.name][x.columns] if self.average else x.empty() for x in floats]
        places = [within(self.places, piece.name, piece.columns) for piece in floats]
        with np.errstate(all="ignore"):
            readings = job.sweep(floats, shares, totals, places)
            gram = self._gram(n, floats) if self.with_gram else None
        hashed = [one.hashes for one in readings]
        hashed += [x.hashes([*x.rows, x.origin]) for x in pieces if x.name not in self.floats]
        hashes = sum(hashed, np.zeros(n + 1, np.uint64))
        squares = {piece.name: np.zeros(n) for piece in floats}
        minima: dict[str, Array] = {}
        for piece, noted in zip(floats, readings, strict=True):
            squares[piece.name] += noted.squares
            if piece.name in self.variances:
                lows = np.array(piece.rows, float).reshape(n, piece.origin.size).min(axis=1)
                minima[piece.name] = np.fmin(minima.get(piece.name, 0), lows)
        returned = floats if shares is not None and not self.average else []
        return Surveyed(
            job.rows,
            UpdateStats(gram, squares, minima, hashes[:-1], int(hashes[-1])),
            [((x.name, x.columns), total) for x, total in zip(returned, totals, strict=False)],
            [one.sampled for one in readings if one.sampled.size],
        )

    def _gram(self, n: int, pieces: Iterable[TensorSlice]) -> Array:
        parts = (part for x in pieces if x.name in self.parameters for _, part in x.parts())
        return sum((part.gram() for part in parts), np.zeros((n, n)))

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
            sampled += each.sampled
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


def within(places: Mapping[str, Array], name: str, columns: slice) -> Array:
    """Those of the places that lie in a span, counted from its start."""
    if name not in places:
        return np.zeros(0, int)
    first, last = places[name].searchsorted((columns.start, columns.stop))
    return np.asarray(places[name][first:last] - columns.start)


def values_at_extras(job: Job) -> Array:
    """The updates' values at the places in each span that its extra lists."""
    return np.hstack([piece.sample(piece.extra) for piece in job.pieces()])
