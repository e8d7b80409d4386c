"""What a review may ask of a round's updates, whether it holds them or only shares of them.

Each answer is a norm, or is linear in the update uᵢ = wᵢ − w. It has one row an update.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from fedwarden.layout import Layout
from fedwarden.numerics.executors import Threads
from fedwarden.numerics.measuring import UpdateStats
from fedwarden.tensors import Array, Arrays


@dataclass(frozen=True)
class Sums:
    """A sparse linear map. Each output adds up a few of a model's values, times factors."""

    places: Mapping[str, Array]
    """Of the terms, in flat tensors of parameters. A place may occur more than once."""
    factors: Array
    outputs: Array
    """The output to which each term is added."""
    size: int

    def values(self, model: Arrays) -> Array:
        """The terms' values in a model or a direction."""
        parts = [model[name].take(places) for name, places in self.places.items()]
        return np.concatenate([np.zeros(0), *parts], dtype=float, casting="unsafe")

    def fold(self, values: Array) -> Array:
        return np.bincount(self.outputs, values * self.factors, self.size)

    def of_terms(self, models: Iterable[Array], count: int, base: Arrays) -> Array:
        """The outputs for each update, from the `values` of its model."""
        found, origin, terms = np.zeros((count, self.size)), self.values(base), len(self.outputs)
        is_sample = (self.factors == 1).all() and (self.outputs == np.arange(terms)).all()
        for out, values in zip(found, models, strict=True):
            if is_sample:
                np.subtract(values, origin, out[:terms])
            else:
                out[:] = self.fold(values - origin)
        return found

    def of_distinct(self, models: Array, base: Arrays) -> Array:
        """The same, from its values at the `distinct` places."""
        with np.errstate(all="ignore"):  # The first pass also meets updates that are not finite.
            return self.of_terms((values.take(self._terms) for values in models), len(models), base)

    @cached_property
    def distinct(self) -> dict[str, Array]:
        """Each place once, in the order in which a pass meets them."""
        return {name: np.unique(self.places[name]) for name in sorted(self.places)}

    @cached_property
    def _terms(self) -> Array:
        sizes = np.cumsum([0, *map(len, self.distinct.values())])
        starts = dict(zip(self.distinct, sizes, strict=False))
        found = (starts[k] + np.searchsorted(self.distinct[k], v) for k, v in self.places.items())
        return np.concatenate([np.zeros(0, int), *found])


class Measurable(ABC):
    """The n updates of a round."""

    base: Arrays
    layout: Layout
    hidden: ClassVar[bool] = False
    """Whether they are secret, so that each number that is measured must be worth its leak."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def stats(self) -> UpdateStats: ...

    @abstractmethod
    def take(self, rows: Iterable[int]) -> Self:
        """Some of the updates, with their statistics."""

    @abstractmethod
    def products(self, rows: Iterable[int], others: Iterable[int]) -> Array:
        """The inner products of some updates' parameters with some others'."""

    @abstractmethod
    def dot(self, vectors: Sequence[Arrays]) -> Array:
        """n x k inner products with k vectors, each of the same few tensors' flat values."""

    @abstractmethod
    def sums(self, sums: Sums) -> Array:
        """n x its size."""

    @abstractmethod
    def weighted_sum(self, names: Iterable[str], coefficients: Array) -> dict[str, Array]:
        """Σ cᵢuᵢ, in flat tensors of at least float32."""

    def dots(self, sets: Sequence[Sequence[Arrays]]) -> list[Array]:
        """`dot` of each set. Asking for several at once may save readings."""
        return list(map(self.dot, sets))

    @property
    def threads(self) -> Threads:
        """On which measurements may be taken side by side."""
        return Threads(1)

    def norms(self, names: Iterable[str]) -> Array:
        """Each update's norm over the given tensors."""
        total = sum((self.stats.squares[name] for name in names), np.zeros(len(self)))
        return np.asarray(np.sqrt(total))
