"""What a site's functions are given, and what they return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from fedwarden.tensors import Array, Weights, as_torch
from fedwarden.wire.site_metrics import Metrics

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Task:
    """One round's work for one worker."""

    round: int
    """From 1. In an evaluation, the round that gave the model."""
    weights: dict[str, Array] = field(repr=False)
    """The global model, as NumPy arrays that are the function's own to change."""
    seed: int
    """32 bits, the same whenever this worker trains for this round."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """This round's values of the aggregator's `task_config`."""
    total_rounds: int = 0
    """How many rounds the aggregator says that it will run, or 0 if it does not say."""

    def state_dict(self) -> "dict[str, torch.Tensor]":
        """The global model as torch tensors, for `load_state_dict`."""
        return {name: as_torch(array) for name, array in self.weights.items()}


Train: TypeAlias = Callable[[Task], tuple[Weights, int] | tuple[Weights, int, Metrics]]
"""Returns the whole trained weights, NumPy or torch, the number of examples, and any metrics."""
Evaluate: TypeAlias = Callable[[Task], tuple[int, Mapping[str, float | None]]]
"""Returns the number of held-out examples, and the model's metrics on them. None withholds one."""
