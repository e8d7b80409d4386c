"""A model whose values lie elsewhere, such as in a bucket, and are read by range."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from fedwarden.tensors import Array, Arrays

Span: TypeAlias = tuple[str, slice]
"""A tensor's name and a range of its flat values, with a start and a stop."""


class TensorSpec(Protocol):
    """A tensor without its values."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


class StoredWeights(Mapping[str, Array]):
    """Weights that a review reads a part at a time, under the global model's names.

    It should be small and picklable, since it travels with every job that reads it.
    """

    @property
    @abstractmethod
    def specs(self) -> Mapping[str, TensorSpec]:
        """The tensors' dtypes and shapes, without any reading."""

    @abstractmethod
    def read(self, spans: Sequence[Span]) -> Sequence[Array]:
        """The flat values of each span, in its tensor's dtype. An error here ends the review."""

    def __getitem__(self, name: str) -> Array:
        shape = self.specs[name].shape
        return self.read([(name, slice(0, int(np.prod(shape))))])[0].reshape(shape)

    def __contains__(self, name: object) -> bool:
        return name in self.specs

    def __iter__(self) -> Iterator[str]:
        return iter(self.specs)

    def __len__(self) -> int:
        return len(self.specs)


def specs_of(weights: Arrays) -> Mapping[str, TensorSpec]:
    """The dtypes and shapes of weights that may be stored, without reading them."""
    return weights.specs if isinstance(weights, StoredWeights) else weights


def loaded(weights: Arrays) -> Arrays:
    """The weights in memory. Stored ones are read at once."""
    if not isinstance(weights, StoredWeights):
        return weights
    shapes = {name: spec.shape for name, spec in weights.specs.items()}
    flat = weights.read([(name, slice(0, int(np.prod(shape)))) for name, shape in shapes.items()])
    return {name: values.reshape(shapes[name]) for name, values in zip(shapes, flat, strict=True)}
