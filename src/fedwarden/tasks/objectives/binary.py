"""Binary cross-entropy: a yes or no for each sample, label or pixel."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch.nn import functional

from fedwarden.tasks import metrics
from fedwarden.tasks.metrics import IGNORED
from fedwarden.tasks.objectives.base import DryRun, Objective, rarest_class
from fedwarden.tasks.objectives.cross_entropy import CrossEntropy
from fedwarden.tasks.objectives.masks import MaskObjective
from fedwarden.tasks.objectives.targets import shares
from fedwarden.tensors import Array


@dataclass(frozen=True, kw_only=True)
class BinaryCrossEntropy(MaskObjective):
    """The mean of −y log σ(z) − (1 − y) log σ(−z) over those of a sample's outputs that count."""

    name: ClassVar[str] = "bce"

    def for_model(self, dry_run: DryRun) -> tuple[Objective, Array]:
        targets = shares(dry_run, self.name)
        if targets.size == len(targets) and np.isin(targets, (0, 1)).all():
            return CrossEntropy().for_model(dry_run)  # The same loss, and it has classes.
        if targets.ndim > 2:
            return self.for_masks(dry_run, targets), targets
        return replace(self, head=dry_run.head(dry_run.channel_axis)), targets

    def summary(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return super().summary(scores, targets) if targets.ndim > 2 else scores

    def metrics(self, summaries: Array, targets: Array) -> dict[str, float]:
        if targets.ndim > 2:
            return super().metrics(summaries, targets)
        return metrics.of_labels(summaries, targets.reshape(summaries.shape))

    def rarest_group(self, targets: Array) -> int:
        if targets.ndim > 2:
            return super().rarest_group(targets)
        labels = targets.reshape(len(targets), -1).T
        sizes = (rarest_class(label[label != IGNORED] > 0.5) for label in labels)
        return min(filter(None, sizes), default=0)

    def _losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        truth, counted = self._truth(targets, scores)
        each = functional.binary_cross_entropy_with_logits(scores, truth, reduction="none")
        return (each * counted).flatten(1).sum(1) / counted.flatten(1).sum(1).clamp(min=1)
