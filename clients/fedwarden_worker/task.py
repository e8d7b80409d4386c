"""What a training function is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from fedwarden.tensors import Array, Weights


@dataclass(frozen=True, eq=False)
class Task:
    """One round's work for one worker."""

    round: int
    """From 1."""
    weights: dict[str, Array] = field(repr=False)
    """The global model, as NumPy arrays that are the function's own to change."""
    seed: int
    """32 bits, the same whenever this worker trains for this round."""


Train: TypeAlias = Callable[[Task], tuple[Weights, int]]
"""Returns the whole trained weights, NumPy or torch, and the number of examples behind them."""
