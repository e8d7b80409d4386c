"""A round's updates as differences from the global model, read one small block at a time.

The updates may be mapped files or stored objects larger than memory. So every pass is a map over
jobs that read a bounded part of them, and its results are added in the jobs' order. The global
model is subtracted before any product: whole weights that differ by 1e-4 lose their distances to
float32 rounding.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from operator import attrgetter
from typing import Any

import numpy as np

from fedwarden.layout import Layout
from fedwarden.numerics import measuring, merging
from fedwarden.numerics.executors import Executor, Threads
from fedwarden.numerics.jobs import SLICE_WIDTH, Job, make_jobs, working_dtype
from fedwarden.numerics.measurable import Measurable, Sums
from fedwarden.numerics.measuring import StatsPass, UpdateStats
from fedwarden.numerics.merging import WeightedSum
from fedwarden.stored_weights import Span
from fedwarden.tensors import Array, Arrays

BAND = 128
"""The most updates in a job that need not hold them all. A round of up to this many gets its Gram
matrix from the first pass, where it costs less than any second pass would."""
TILE = 512
"""The most rows, and the most columns, of inner products that a job forms."""
_ALIGNMENT = 64
_own_dtype = attrgetter("dtype")


@dataclass(frozen=True)
class Deltas(Measurable):
    """The n x d matrix whose row i is uᵢ = wᵢ − w, without ever building it."""

    base: Arrays
    members: Sequence[Arrays]
    layout: Layout
    known_stats: UpdateStats | None = None
    executor: Executor = field(default_factory=Threads)

    def __len__(self) -> int:
        return len(self.members)

    @cached_property
    def stats(self) -> UpdateStats:
        """The norms, hashes and Gram matrix that the first pass over the updates gives."""
        if self.known_stats is not None:
            return self.known_stats
        stats_pass = StatsPass.of(self.layout, with_gram=len(self) <= BAND)
        size = max(self.executor.job_bytes, 4 * SLICE_WIDTH * min(len(self) or 1, BAND))
        jobs = make_jobs(
            self.base, self.members, self.layout.floats + self.layout.not_averaged, size, BAND
        )
        return stats_pass.total(len(self), self.layout, self.executor.map(stats_pass, jobs))

    @cached_property
    def gram(self) -> Array:
        """All n² inner products of the parameters' differences."""
        return self.products(range(len(self)), range(len(self)))

    def products(self, rows: Iterable[int], others: Iterable[int]) -> Array:
        rows, others = list(rows), list(others)
        if self.known_stats is not None and self.known_stats.gram is not None:
            return self.known_stats.gram[np.ix_(rows, others)]
        products = np.zeros((len(rows), len(others)))
        for left, right in product(bands(len(rows), TILE), bands(len(others), TILE)):
            if right.start < left.start and rows == others:
                products[left, right] = products[right, left].T
            else:
                products[left, right] = self._cross(rows[left], others[right])
        return products

    def dot_with_mix(self, coefficients: Array) -> Array:
        """⟨uᵢ, Σ cⱼuⱼ⟩ for every i. Without the Gram matrix, it takes two passes."""
        if self.known_stats is not None and self.known_stats.gram is not None:
            return np.asarray(self.known_stats.gram @ coefficients)
        base, names = self.base, self.layout.parameters
        mix = {name: np.empty(base[name].size, working_dtype(base[name])) for name in names}
        for (name, columns), step in self._steps(mix, WeightedSum(coefficients)):
            mix[name][columns] = step
        return self.dot([mix])[:, 0]

    def dot(self, vectors: Sequence[Arrays]) -> Array:
        def extra(name: str, columns: slice) -> Array:
            return np.stack([vector[name][columns] for vector in vectors])

        products = np.zeros((len(self), len(vectors)))
        jobs = self._jobs(vectors[0], BAND, extra)
        for rows, part in self.executor.map(measuring.products_with_extras, jobs):
            products[rows] += part
        return products

    def sample(self, places: Mapping[str, Array]) -> Array:
        """n x k: the updates' own values at k places, in rising order within each flat tensor."""

        def extra(name: str, columns: slice) -> Array:
            first, last = np.searchsorted(places[name], (columns.start, columns.stop))
            return np.asarray(places[name][first:last] - columns.start)

        parts = self.executor.map(measuring.values_at_extras, self._jobs(places, len(self), extra))
        return np.hstack([np.zeros((len(self), 0)), *parts])

    def sums(self, sums: Sums) -> Array:
        distinct = {name: np.unique(one, return_inverse=True) for name, one in sums.places.items()}
        starts = np.cumsum([0, *(len(places) for places, _ in distinct.values())])
        order = [start + back for start, (_, back) in zip(starts, distinct.values(), strict=False)]
        values = self.sample({name: places for name, (places, _) in distinct.items()})
        terms, origin = np.concatenate([np.zeros(0, int), *order]), sums.values(self.base)
        return np.array([sums.fold(row[terms] - origin) for row in values]).reshape(-1, sums.size)

    def take(self, rows: Iterable[int]) -> "Deltas":
        index = list(rows)
        members = [self.members[row] for row in index]
        return replace(self, members=members, known_stats=self.stats.take(index))

    def step(
        self,
        names: Iterable[str],
        reduce: Callable[[Array], Array],
        shift: Arrays | None = None,
        *,
        wide: bool = False,
    ) -> dict[str, Array]:
        """w + reduce(U) + shift for the given tensors: in their own dtypes, or at least float32."""
        result = self._empty(names, working_dtype if wide else _own_dtype)
        origins = {name: self.base[name].reshape(-1) for name in result}
        shifts = {name: one.reshape(-1) for name, one in (shift or {}).items() if name in result}
        for (name, columns), step in self._steps(result, reduce):
            out, origin = result[name].reshape(-1)[columns], origins[name][columns]
            total = step + shifts[name][columns] if name in shifts else step
            np.add(total, origin, out, dtype=step.dtype, casting="unsafe")
        return result

    def lower_medians(self, names: Iterable[str]) -> dict[str, Array]:
        """Each element's lower median over the updates, for tensors that are not averaged."""
        result = self._empty(names)
        for medians in self.executor.map(merging.lower_medians, self._jobs(result, len(self))):
            for (name, columns), values in medians:
                result[name].reshape(-1)[columns] = values
        return result

    def weighted_sum(self, names: Iterable[str], coefficients: Array) -> dict[str, Array]:
        result = {name: np.empty(self.base[name].size, np.float32) for name in names}
        for (name, columns), step in self._steps(result, WeightedSum(coefficients)):
            result[name][columns] = step
        return result

    def mix(self, coefficients: Array) -> dict[str, Array]:
        """The model w + Σ cᵢuᵢ. Tensors that are never scored are the global model's."""
        return {**self.base, **self.step(self.layout.floats, WeightedSum(coefficients))}

    def _steps(
        self, names: Iterable[str], reduce: Callable[[Array], Array]
    ) -> Iterator[tuple[Span, Array]]:
        """reduce(U), piece by piece."""
        jobs = self._jobs(names, BAND if isinstance(reduce, WeightedSum) else len(self))
        sums: dict[tuple[str, int], Array] = {}
        for rows, steps in self.executor.map(partial(merging.steps, reduce), jobs):
            for (name, columns), step in steps:
                total = sums.pop((name, columns.start)) + step if rows.start else step
                if rows.stop < len(self):
                    sums[name, columns.start] = total
                else:
                    yield (name, columns), total

    def _cross(self, left: list[int], right: list[int]) -> Array:
        members = [self.members[row] for row in (left if left == right else left + right)]
        jobs = replace(self, members=members)._jobs(self.layout.parameters, len(members))
        parts = self.executor.map(partial(measuring.cross_products, len(left)), jobs)
        return sum(parts, np.zeros((len(left), len(right))))

    def _jobs(
        self, names: Iterable[str], height: int, extra: Callable[[str, slice], Array] | None = None
    ) -> Iterator[Job]:
        return make_jobs(self.base, self.members, names, self.executor.job_bytes, height, extra)

    def _empty(
        self, names: Iterable[str], dtype_of: Callable[[Array], np.dtype[Any]] = _own_dtype
    ) -> dict[str, Array]:
        """Tensors like the model's, in one allocation: its huge pages take far fewer faults."""
        likes = {name: self.base[name] for name in names}
        sizes = (one.size * dtype_of(one).itemsize for one in likes.values())
        starts = np.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)])
        memory = np.empty(starts[-1], np.uint8)
        return {
            name: np.ndarray(one.shape, dtype_of(one), memory.data, start)
            for (name, one), start in zip(likes.items(), starts, strict=False)
        }


def bands(count: int, height: int = BAND) -> list[slice]:
    """That many rows, a few at a time."""
    return [slice(start, min(start + height, count)) for start in range(0, count, height)]
