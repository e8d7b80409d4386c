"""A round's updates as the detector can measure them when it holds only their masks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from fedwarden.layout import Layout
from fedwarden.numerics.geometry import ratio
from fedwarden.numerics.measurable import Measurable, Sums
from fedwarden.numerics.measuring import UpdateStats
from fedwarden.secure.opening import Opener
from fedwarden.secure.queries import Products, SparseSums
from fedwarden.tensors import Array, Arrays

_FACTOR_NORM = 2**26
"""A vector of factors is rounded to integers of this norm, so a product is near 2⁵⁶ at most."""


@dataclass(frozen=True)
class SharedDeltas(Measurable):
    """Linear measurements are exact to rounding. Norms and `products` are estimates."""

    hidden: ClassVar[bool] = True
    base: Arrays
    layout: Layout
    opener: Opener
    estimates: UpdateStats
    rows: Array
    """Which of the opener's updates."""
    step: dict[str, Array] = field(default_factory=dict)
    """The round's one sum, once it has been opened."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def stats(self) -> UpdateStats:
        return self.estimates

    def take(self, rows: Iterable[int]) -> "SharedDeltas":
        index = list(rows)
        return replace(self, estimates=self.estimates.take(index), rows=self.rows[index])

    def products(self, rows: Iterable[int], others: Iterable[int]) -> Array:
        assert self.estimates.gram is not None
        return self.estimates.gram[np.ix_(list(rows), list(others))]

    def dot(self, vectors: Sequence[Arrays]) -> Array:
        spans = [self.opener.packing.spans[name] for name in vectors[0]]
        integers = np.zeros((len(vectors), sum(one.stop - one.start for one in spans)), np.int32)
        scales = np.zeros(len(vectors))
        for row, vector in enumerate(vectors):
            values = np.concatenate([np.zeros(0), *(vector[name] for name in vectors[0])])
            if 0 < (norm := np.linalg.norm(values)) < np.inf:
                scales[row] = norm / _FACTOR_NORM
                integers[row] = np.rint(values / scales[row])
        edges = np.array([(one.start, one.stop) for one in spans], np.int64).reshape(-1, 2)
        return self._real(self.opener.measure(Products(edges, integers))) * scales

    def sums(self, sums: Sums) -> Array:
        spans = self.opener.packing.spans
        parts = [spans[name].start + places for name, places in sums.places.items()]
        order = np.argsort(places := np.concatenate([np.zeros(0, np.int64), *parts]), kind="stable")
        norms = np.sqrt(sums.fold(sums.factors))
        factors = np.rint(ratio(sums.factors * _FACTOR_NORM, norms[sums.outputs])).astype(np.int32)
        query = SparseSums(places[order], factors[order], sums.outputs[order].astype(np.int32))
        found = np.pad(self.opener.measure(query), [(0, 0), (0, sums.size - query.size)])
        return np.asarray(self._real(found) * norms / _FACTOR_NORM)

    def weighted_sum(self, names: Iterable[str], coefficients: Array) -> dict[str, Array]:
        """Only the recorded ruling's can be had, so the coefficients must be those."""
        return {name: self.step[name].reshape(-1) for name in names}

    def _real(self, integers: Array) -> Array:
        return np.asarray((integers * self.opener.units[0][:, None])[self.rows])
