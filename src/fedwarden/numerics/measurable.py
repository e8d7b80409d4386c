"""What a review may ask of a round's updates, whether it holds them or only shares of them.

Each answer is a norm, or is linear in the update uᵢ = wᵢ − w. It has one row an update.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from fedwarden.layout import Layout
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
        parts = [model[name].reshape(-1)[places] for name, places in self.places.items()]
        return np.concatenate([np.zeros(0), *parts], dtype=float, casting="unsafe")

    def fold(self, values: Array) -> Array:
        return np.bincount(self.outputs, values * self.factors, self.size)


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

    def norms(self, names: Iterable[str]) -> Array:
        """Each update's norm over the given tensors."""
        total = sum((self.stats.squares[name] for name in names), np.zeros(len(self)))
        return np.asarray(np.sqrt(total))
