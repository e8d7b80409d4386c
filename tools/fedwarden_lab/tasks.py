"""What a model learns: the loss that clients train with, the score, and how to mislabel a shard.

The losses and scores are the lab's own, so that a fault in the library's cannot hide itself.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedwarden.tasks.objectives import Loss
from fedwarden.tensors import Array


class Task(ABC):
    """The base of every task. Outputs and targets have one row a sample."""

    classes: int = 0
    """The number of classes, or 0 if a sample's target is not a class."""

    @property
    @abstractmethod
    def guard_loss(self) -> Loss | str:
        """The `loss` argument of `LocalGuard`."""

    @abstractmethod
    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The mean loss of a batch."""

    @abstractmethod
    def score(self, outputs: Array, y: Array) -> float:
        """Higher is better, and 1 is perfect."""

    @abstractmethod
    def mislabel(self, y: Array) -> Array:
        """The targets, reversed."""

    def group_scores(self, outputs: Array, y: Array, groups: Array) -> dict[int, float]:
        """The score within each group of rows, such as a site or a class."""
        return {int(k): self.score(outputs[groups == k], y[groups == k]) for k in np.unique(groups)}


@dataclass(frozen=True)
class Classification(Task):
    """One logit a class, scored by accuracy."""

    classes: int

    @property
    def guard_loss(self) -> Loss | str:
        return "cross-entropy"

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, y)

    def score(self, outputs: Array, y: Array) -> float:
        return float((outputs.argmax(axis=1) == y).mean())

    def mislabel(self, y: Array) -> Array:
        return self.classes - 1 - y


class NextCharacter(Classification):
    """The guard gets its loss as a function, since no small clean set has every character."""

    @property
    def guard_loss(self) -> Loss:
        return lambda outputs, y: functional.cross_entropy(outputs, y, reduction="none")


class Binary(Task):
    """One logit a sample, scored by accuracy."""

    classes = 2
    guard_loss = "bce"

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(outputs, y)

    def score(self, outputs: Array, y: Array) -> float:
        return float(((outputs > 0) == (y > 0)).mean())

    def mislabel(self, y: Array) -> Array:
        return 1 - y


class Segmentation(Binary):
    """One logit a pixel, scored by the Dice coefficient."""

    classes = 0

    def score(self, outputs: Array, y: Array) -> float:
        return float(2 * ((outputs > 0) * y).sum() / ((outputs > 0).sum() + y.sum()))


class Regression(Task):
    """A number, scored by R²."""

    guard_loss = "mse"

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return functional.mse_loss(outputs, y)

    def score(self, outputs: Array, y: Array) -> float:
        return self.group_scores(outputs, y, np.zeros(len(y), int))[0]

    def group_scores(self, outputs: Array, y: Array, groups: Array) -> dict[int, float]:
        """Errors are divided by the variance of all targets: one site's may hardly vary."""
        errors = np.square(outputs - y, dtype=float)
        return {int(k): float(1 - errors[groups == k].mean() / y.var()) for k in np.unique(groups)}

    def mislabel(self, y: Array) -> Array:
        return -y


class Survival(Task):
    """Cox's partial likelihood of targets (event seen, time), scored by the concordance index."""

    guard_loss = "cox"

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        events, times = y.T
        at_risk = outputs.T.masked_fill(times[None, :] < times[:, None], -torch.inf)
        return torch.mean(events * (at_risk.logsumexp(dim=1) - outputs[:, 0]))

    def score(self, outputs: Array, y: Array) -> float:
        """Rows with no comparable pair score 0.5, as chance would."""
        events, times = y.T
        comparable = (events[:, None] > 0) & (times[:, None] < times[None, :])
        agreement = np.sign(outputs - outputs.T)[comparable]
        return float((agreement.mean() + 1) / 2) if agreement.size else 0.5

    def mislabel(self, y: Array) -> Array:
        return np.stack([y[:, 0], y[:, 1].max() + 1 - y[:, 1]], axis=1)
