"""What a training function is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from fedwarden.tensors import Array, Weights, as_torch

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Task:
    """One round's work for one worker."""

    round: int
    """From 1."""
    weights: dict[str, Array] = field(repr=False)
    """The global model, as NumPy arrays that are the function's own to change."""
    seed: int
    """32 bits, the same whenever this worker trains for this round."""

    def state_dict(self) -> "dict[str, torch.Tensor]":
        """The global model as torch tensors, for `load_state_dict`."""
        return {name: as_torch(array) for name, array in self.weights.items()}


Train: TypeAlias = Callable[[Task], tuple[Weights, int]]
"""Returns the whole trained weights, NumPy or torch, and the number of examples behind them."""
