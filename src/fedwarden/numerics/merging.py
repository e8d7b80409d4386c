"""The jobs that merge updates."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from fedwarden.numerics.jobs import Job, TensorSlice
from fedwarden.stored_weights import Span
from fedwarden.tensors import Array, cast_to


@dataclass(frozen=True)
class WeightedSum:
    """The reduction U ↦ cU, in the block's own precision. It can be summed a few rows at a time."""

    coefficients: Array

    def __call__(self, block: Array) -> Array:
        return np.asarray(self.coefficients.astype(block.dtype) @ block)


@dataclass(frozen=True)
class Reweighted:
    """A weighted sum as α Σ pᵢuᵢ + Σ δᵢuᵢ, where most δᵢ are 0."""

    shares: Array
    factor: float
    changes: Array

    @property
    def is_plain(self) -> bool:
        return self.factor == 1 and not self.changes.any()

    def total(self, average: Array, changed: Array) -> Array:
        """From the two sums. It overwrites the second."""
        changed += self.factor * average
        return changed

    def of(self, job: Job, pieces: Sequence[TensorSlice]) -> Iterator[Array]:
        rows = np.flatnonzero(self.changes).tolist()
        changed = [replace(piece, rows=[piece.rows[row] for row in rows]) for piece in pieces]
        averages = _mixed(job, pieces, self.shares)
        return map(self.total, averages, _mixed(job, changed, self.changes[rows]))


Reduction: TypeAlias = Callable[[Array], Array] | Reweighted


def clipped(reduce: Callable[[Array], Array], scales: Sequence[float]) -> Callable[[Array], Array]:
    """The same reduction, of rows that are first multiplied by their scales."""
    if isinstance(reduce, WeightedSum):
        return WeightedSum(reduce.coefficients * scales)
    shrunk = [(row, scale) for row, scale in enumerate(scales) if scale != 1]
    return partial(_clip_then_reduce, shrunk, reduce)


Put: TypeAlias = Callable[[Span, Array], None]
"""Takes one piece of a step. Several threads may call it at once, for other spans."""


def put_steps(reduce: Reduction, put: Put, job: Job) -> None:
    """reduce(U) of a job that holds all the updates."""
    for piece in steps(reduce, job)[1]:
        put(*piece)


def steps(reduce: Reduction, job: Job) -> tuple[slice, list[tuple[Span, Array]]]:
    """reduce(U), span by span. A `WeightedSum` one gives only the part of the job's rows."""
    if isinstance(reduce, WeightedSum):
        found: Iterable[Array] = _mixed(job, job.pieces(), reduce.coefficients[job.rows])
    elif isinstance(reduce, Reweighted):
        found = reduce.of(job, job.pieces())
    else:
        found = (piece.reduced(reduce) for piece in job.pieces())
    return job.rows, list(zip(job.spans, found, strict=True))


def _mixed(job: Job, pieces: Sequence[TensorSlice], coefficients: Array) -> list[Array]:
    totals = [piece.empty() for piece in pieces]
    job.sweep(pieces, coefficients, totals)
    return totals


def lower_medians(job: Job) -> list[tuple[Span, Array]]:
    """Of the values themselves, in the global model's dtype."""
    found = []
    for piece in job.slices():
        values = np.stack([cast_to(row, piece.origin.dtype) for row in piece.rows])
        values.sort(axis=0)
        found.append(((piece.name, piece.columns), values[(len(values) - 1) // 2].copy()))
    return found


def _clip_then_reduce(
    shrunk: Sequence[tuple[int, float]], reduce: Callable[[Array], Array], block: Array
) -> Array:
    for row, scale in shrunk:
        block[row] *= scale
    return reduce(block)
