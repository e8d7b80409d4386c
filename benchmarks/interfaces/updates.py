"""One round's updates to a model of any number of tensors, and their plain average."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchmarks import models
from fedwarden import Update
from fedwarden.tensors import Array

EXAMPLES = 100


@dataclass(frozen=True)
class Round:
    clients: int
    tensors: int
    values: int
    """In each tensor."""

    def __str__(self) -> str:
        return f"{self.clients} clients, {self.tensors:,} tensors of {self.values:,}"

    @cached_property
    def base(self) -> dict[str, Array]:
        zeros = np.zeros(self.values, np.float32)
        return models.nearby({f"blocks.{k}.weight": zeros for k in range(self.tensors)}, 1, 0)

    @cached_property
    def updates(self) -> list[Update]:
        return [
            Update(f"site-{k}", models.nearby(self.base, 0.01, 1 + k), EXAMPLES)
            for k in range(self.clients)
        ]

    @cached_property
    def _average(self) -> Array:
        return np.mean([np.stack([*one.weights.values()]) for one in self.updates], axis=0)

    def is_average(self, tensors: Iterable[Array]) -> bool:
        """Every update is honest and as long as the others, so a review changes nothing."""
        return np.allclose(np.stack([*tensors]), self._average, atol=1e-5)
