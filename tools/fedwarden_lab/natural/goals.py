"""What a federation learns: how sites train for it, how it is scored, and how to mislabel it.

The sites' losses and the scores are the lab's own, so that a fault in the product's cannot hide.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional

from fedwarden.tasks.objectives import Loss
from fedwarden.tensors import Array


@dataclass(frozen=True)
class Goal:
    """`for_guard` is the loss as a guard is given it. A score is 1 at best."""

    for_guard: Loss | str
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    score: Callable[[Array, Array], float]
    mislabel: Callable[[Array], Array]


def classes(count: int) -> Goal:
    return Goal(
        "cross-entropy",
        functional.cross_entropy,
        lambda outputs, y: float((outputs.argmax(axis=1) == y).mean()),
        lambda y: count - 1 - y,
    )


def characters(count: int) -> Goal:
    """The loss is a function, since no small clean set has two of every character."""
    return replace(
        classes(count), for_guard=lambda z, y: functional.cross_entropy(z, y, reduction="none")
    )


def _partial_likelihood(risks: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    events, times = y.T
    at_risk = risks.T.masked_fill(times[None, :] < times[:, None], -torch.inf)
    return torch.mean(events * (at_risk.logsumexp(dim=1) - risks[:, 0]))


def _concordance(risks: Array, y: Array) -> float:
    events, times = y.T
    comparable = (events[:, None] > 0) & (times[:, None] < times[None, :])
    return float((np.sign(risks - risks.T)[comparable].mean() + 1) / 2)


def _reversed_times(y: Array) -> Array:
    return np.stack([y[:, 0], y[:, 1].max() + 1 - y[:, 1]], axis=1)


def _dice(logits: Array, y: Array) -> float:
    return float(2 * ((logits > 0) * y).sum() / ((logits > 0).sum() + y.sum()))


def _r_squared(outputs: Array, y: Array) -> float:
    return float(1 - np.square(outputs - y, dtype=float).mean() / y.var())


_bce = functional.binary_cross_entropy_with_logits
BINARY = Goal("bce", _bce, lambda z, y: float(((z > 0) == (y > 0)).mean()), lambda y: 1 - y)
MASK = Goal("bce", _bce, _dice, lambda y: 1 - y)
NUMBER = Goal("mse", functional.mse_loss, _r_squared, lambda y: -y)
SURVIVAL = Goal("cox", _partial_likelihood, _concordance, _reversed_times)
