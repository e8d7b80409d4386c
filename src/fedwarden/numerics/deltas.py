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
from fedwarden.numerics.average import Average
from fedwarden.numerics.executors import Executor, Threads
from fedwarden.numerics.jobs import (
    BAND,
    SLICE_WIDTH,
    Job,
    bands,
    make_jobs,
    packed,
    whole,
    working_dtype,
)
from fedwarden.numerics.measurable import Measurable, Sums
from fedwarden.numerics.measuring import Survey, UpdateStats
from fedwarden.numerics.merging import Put, Reduction, Reweighted, WeightedSum
from fedwarden.stored_weights import Span, StoredWeights
from fedwarden.tensors import Array, Arrays

TILE = 512
"""The most rows, and the most columns, of inner products that a job forms."""
_PUT_VALUES = 1 << 21
"""A thread takes this many values of a sum that is already known."""
_USUAL_VECTORS = 48
"""A job of `dots` leaves room for this many, whatever their number."""
_GAP, _FETCHED, _FEW_SPANS = 1 << 10, 1 << 13, 32
"""The fewest values worth skipping in a stored update, and the fewest that a bucket sends."""
_own_dtype = attrgetter("dtype")


@dataclass(frozen=True)
class Deltas(Measurable):
    """The n x d matrix whose row i is uᵢ = wᵢ − w, without ever building it."""

    base: Arrays
    members: Sequence[Arrays]
    layout: Layout
    known_stats: UpdateStats | None = None
    executor: Executor = field(default_factory=Threads)
    average: Average | None = None
    """From which weighted sums are formed, where that saves reading."""
    known_sums: tuple[Sums, Array] | None = None

    def __len__(self) -> int:
        return len(self.members)

    @property
    def threads(self) -> Threads:
        return self.executor if isinstance(self.executor, Threads) else Threads(1)

    def surveyed(
        self, shares: Array | None = None, sums: Sums | None = None, *, with_gram: bool = False
    ) -> "Deltas":
        """After the first pass. What else is asked of that costs no second reading.

        With `shares`, it forms `average`. More than `BAND` updates get neither their `sums`, which
        would take too much memory, nor their Gram matrix.
        """
        n, layout = len(self), self.layout
        sums = sums if n <= BAND else None
        flat = self._flat(() if shares is None else layout.floats)
        shared = flat if self._shares_memory else {}
        places = sums.distinct if sums else {}
        survey = Survey.of(layout, shares, shared, places, with_gram=with_gram and n <= BAND)
        jobs = self._whole_slices(layout.floats + layout.not_averaged)
        stats, sampled = survey.total(n, layout, self.executor.map(survey, jobs), flat)
        if average := self.average:
            average.members, average.layout = self.members, layout
            average.shares, average.tensors = shares, flat
        known = (sums, sums.of_distinct(sampled, self.base)) if sums else None
        return replace(self, known_stats=stats, known_sums=known)

    @cached_property
    def stats(self) -> UpdateStats:
        """The norms and hashes that the first pass over the updates gives."""
        return self.known_stats or self.surveyed().stats

    @cached_property
    def gram(self) -> Array:
        """All n² inner products of the parameters' differences."""
        if self.known_stats is not None and self.known_stats.gram is not None:
            return self.known_stats.gram
        return self._tiled(list(range(len(self))), list(range(len(self))))

    def products(self, rows: Iterable[int], others: Iterable[int]) -> Array:
        rows, others = list(rows), list(others)
        return self.gram[np.ix_(rows, others)] if len(self) <= BAND else self._tiled(rows, others)

    def dot_with_mix(self, coefficients: Array) -> Array:
        """⟨uᵢ, Σ cⱼuⱼ⟩ for every i."""
        if len(self) <= BAND:
            return np.asarray(self.gram @ coefficients)
        return self.dot([self.weighted_sum(self.layout.parameters, coefficients)])[:, 0]

    def dot(self, vectors: Sequence[Arrays]) -> Array:
        return self.dots([vectors])[0]

    def dots(self, sets: Sequence[Sequence[Arrays]]) -> list[Array]:
        """In one pass. The later sets change no bit of the first one's products."""
        vectors, ends = [one for each in sets for one in each], np.cumsum(list(map(len, sets)))

        def extra(name: str, columns: slice) -> Array:
            absent = np.zeros(columns.stop - columns.start, np.float32)
            return np.stack([one[name][columns] if name in one else absent for one in vectors])

        products = np.zeros((len(self), len(vectors)))
        spans = whole(self.base, dict.fromkeys(name for one in vectors for name in one))
        size = self.executor.job_bytes
        jobs = make_jobs(self.base, self.members, spans, size, BAND, extra, _USUAL_VECTORS)
        for rows, part in self.executor.map(partial(measuring.products_with_extras, ends), jobs):
            products[rows] += part
        return np.split(products, ends[:-1], axis=1)

    def sample(self, places: Mapping[str, Array]) -> Array:
        """n x k: the updates' own values at k places, in rising order within each flat tensor."""
        size, extra = self.executor.job_bytes, partial(measuring.within, places)
        jobs = make_jobs(self.base, self.members, _around(places), size, len(self), extra)
        parts = self.executor.map(measuring.values_at_extras, jobs)
        return np.hstack([np.zeros((len(self), 0)), *parts])

    def sums(self, sums: Sums) -> Array:
        if self.known_sums and self.known_sums[0] is sums:
            return self.known_sums[1]
        if self._is_stored:
            return sums.of_distinct(self.sample(sums.distinct), self.base)
        return sums.of_terms(map(sums.values, self.members), len(self), self.base)

    def take(self, rows: Iterable[int]) -> "Deltas":
        index = list(rows)
        members, stats = [self.members[row] for row in index], self.stats.take(index)
        known = (self.known_sums[0], self.known_sums[1][index]) if self.known_sums else None
        return replace(self, members=members, known_stats=stats, known_sums=known)

    def step(
        self,
        names: Iterable[str],
        reduce: Callable[[Array], Array],
        shift: Arrays | None = None,
        *,
        final: bool = False,
    ) -> dict[str, Array]:
        """w + reduce(U) + shift for the given tensors, in their own dtypes.

        A `final` one is at least float32, and takes the memory of those tensors of the average.
        """
        if final and self.average and self.average.tensors:
            result = {k: self.average.tensors[k].reshape(self.base[k].shape) for k in names}
        else:
            result = self._empty(names, working_dtype if final else _own_dtype)
        origins = {name: self.base[name].reshape(-1) for name in result}
        shifts = {name: one.reshape(-1) for name, one in (shift or {}).items() if name in result}

        def put(span: Span, step: Array) -> None:
            name, columns = span
            out, origin = result[name].reshape(-1)[columns], origins[name][columns]
            total = step + shifts[name][columns] if name in shifts else step
            np.add(total, origin, out, dtype=step.dtype, casting="unsafe")

        self._steps(list(result), reduce, put)
        return result

    def lower_medians(self, names: Iterable[str]) -> dict[str, Array]:
        """Each element's lower median over the updates, for tensors that are not averaged."""
        result = self._empty(names)
        for medians in self.executor.map(merging.lower_medians, self._jobs(result)):
            for (name, columns), values in medians:
                result[name].reshape(-1)[columns] = values
        return result

    def weighted_sum(self, names: Iterable[str], coefficients: Array) -> dict[str, Array]:
        result = self._flat(names)

        def put(span: Span, step: Array) -> None:
            result[span[0]][span[1]] = step

        self._steps(list(result), WeightedSum(coefficients), put)
        if self.average:
            self.average.remember(self.members, coefficients, result)
        return result

    def mix(self, coefficients: Array) -> dict[str, Array]:
        """The model w + Σ cᵢuᵢ. Tensors that are never scored are the global model's."""
        return {**self.base, **self.step(self.layout.floats, WeightedSum(coefficients))}

    def _steps(self, names: Sequence[str], reduce: Callable[[Array], Array], put: Put) -> None:
        """Put reduce(U), piece by piece. A weighted sum reads only the updates that it must."""
        if not isinstance(reduce, WeightedSum):
            return self._reduce(names, reduce, put)
        average, coefficients = self.average or Average(), reduce.coefficients
        known = average.recall(self.members, coefficients)
        self._put_all({name: known[name] for name in names if name in known}, put)
        names = [name for name in names if name not in known]
        if (sum_ := average.reweighted(self.members, coefficients)) is None:
            return self._sum(names, self.members, coefficients, put)
        if not average.tensors:
            how = WeightedSum(sum_.shares) if sum_.is_plain else sum_
            return replace(self, members=average.members)._reduce(names, how, put)
        if sum_.is_plain:
            return self._put_all({name: average.tensors[name] for name in names}, put)

        def put_total(span: Span, changed: Array) -> None:
            put(span, sum_.total(average.tensors[span[0]][span[1]], changed))

        return self._sum(names, average.members, sum_.changes, put_total)

    def _put_all(self, tensors: Arrays, put: Put) -> None:
        def work(spans: Iterable[Span]) -> None:
            for name, columns in spans:
                put((name, columns), tensors[name][columns])

        list(self.threads.map(work, packed(whole(tensors, tensors), _PUT_VALUES)))

    def _sum(
        self, names: Iterable[str], members: Sequence[Arrays], coefficients: Array, put: Put
    ) -> None:
        rows = np.flatnonzero(coefficients).tolist()
        some = replace(self, members=[members[row] for row in rows])
        some._reduce(names, WeightedSum(coefficients[rows]), put)

    def _reduce(self, names: Iterable[str], reduce: Reduction, put: Put) -> None:
        is_sum = isinstance(reduce, WeightedSum | Reweighted)
        jobs = self._whole_slices(names) if is_sum else self._jobs(names)
        if self._shares_memory:
            list(self.executor.map(partial(merging.put_steps, reduce, put), jobs))
            return
        sums: dict[tuple[str, int], Array] = {}
        for rows, steps in self.executor.map(partial(merging.steps, reduce), jobs):
            for (name, columns), step in steps:
                total = sums.pop((name, columns.start)) + step if rows.start else step
                if rows.stop < len(self):
                    sums[name, columns.start] = total
                else:
                    put((name, columns), total)

    @property
    def _shares_memory(self) -> bool:
        """Whether each job holds all the updates, and can write its own result in place."""
        return len(self) <= BAND and isinstance(self.executor, Threads)

    @property
    def _is_stored(self) -> bool:
        """If not, a few values can be picked from the updates at no cost."""
        return any(isinstance(member, StoredWeights) for member in self.members)

    def _tiled(self, rows: list[int], others: list[int]) -> Array:
        products = np.zeros((len(rows), len(others)))
        for left, right in product(bands(len(rows), TILE), bands(len(others), TILE)):
            if right.start < left.start and rows == others:
                products[left, right] = products[right, left].T
            else:
                products[left, right] = self._cross(rows[left], others[right])
        return products

    def _cross(self, left: list[int], right: list[int]) -> Array:
        members = [self.members[row] for row in (left if left == right else left + right)]
        jobs = replace(self, members=members)._jobs(self.layout.parameters)
        parts = self.executor.map(partial(measuring.cross_products, len(left)), jobs)
        return sum(parts, np.zeros((len(left), len(right))))

    def _jobs(self, names: Iterable[str]) -> Iterator[Job]:
        """Each holds all the updates."""
        spans = whole(self.base, names)
        return make_jobs(self.base, self.members, spans, self.executor.job_bytes, len(self))

    def _whole_slices(self, names: Iterable[str]) -> Iterator[Job]:
        """Jobs cut at multiples of `SLICE_WIDTH`, so that their size changes no hash or sum."""
        size = max(self.executor.job_bytes, 4 * SLICE_WIDTH * min(len(self) or 1, BAND))
        return make_jobs(self.base, self.members, whole(self.base, names), size, BAND)

    def _flat(self, names: Iterable[str]) -> dict[str, Array]:
        return {name: one.reshape(-1) for name, one in self._empty(names, working_dtype).items()}

    def _empty(
        self, names: Iterable[str], dtype_of: Callable[[Array], np.dtype[Any]] = _own_dtype
    ) -> dict[str, Array]:
        """Like the model's tensors. Allocated apart, they can reuse an earlier model's memory."""
        return {name: np.empty(self.base[name].shape, dtype_of(self.base[name])) for name in names}


def _around(places: Mapping[str, Array]) -> Iterator[Span]:
    """Spans that hold those places, which rise within each tensor, and little else.

    Where they are many, each is widened toward what a bucket would fetch for it anyway, so that a
    job's size still bounds its memory.
    """
    for name, some in places.items():
        steps = np.diff(some)
        many = np.count_nonzero(steps > _GAP) > _FEW_SPANS
        for run in np.split(some, np.flatnonzero(steps > (_FETCHED if many else _GAP)) + 1):
            if len(run):
                yield name, slice(int(run[0] - run[0] % _FETCHED * many), int(run[-1]) + 1)
