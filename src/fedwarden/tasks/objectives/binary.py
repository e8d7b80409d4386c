"""Binary cross-entropy: a yes or no for each sample, label or pixel."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch.nn import functional

from fedwarden.errors import InputError
from fedwarden.tasks import metrics
from fedwarden.tasks.objectives.base import DryRun, Objective, sample_means
from fedwarden.tasks.objectives.cross_entropy import CrossEntropy
from fedwarden.tensors import Array


@dataclass(frozen=True, kw_only=True)
class BinaryCrossEntropy(Objective):
    """The mean of −y log σ(z) − (1 − y) log σ(−z) over a sample's outputs."""

    name: ClassVar[str] = "bce"

    def for_model(self, dry_run: DryRun) -> tuple[Objective, Array]:
        targets = shares(dry_run, self.name)
        if dry_run.shape in ((), (1,)) and np.isin(targets, (0, 1)).all():
            return CrossEntropy().for_model(dry_run)  # The same loss, and it has classes.
        return replace(self, head=dry_run.head(dry_run.channel_axis)), targets

    def summary(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if scores.ndim == 2:
            return scores
        return mask_overlaps(scores, self._as_scores(targets, scores))

    def metrics(self, summaries: Array, targets: Array) -> dict[str, float]:
        if summaries.ndim == 2:
            return metrics.of_labels(summaries, targets.reshape(summaries.shape) > 0.5)
        return metrics.of_masks(summaries, targets.size)

    def _losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        truth = self._as_scores(targets, scores)
        return sample_means(
            functional.binary_cross_entropy_with_logits(scores, truth, reduction="none")
        )


def shares(dry_run: DryRun, loss: str) -> Array:
    """Targets from 0 to 1, in the shape of the outputs."""
    targets = dry_run.like_outputs(loss)
    if targets.min() < 0 or targets.max() > 1:
        raise InputError(
            f"The loss {loss!r} needs targets from 0 to 1, and the {dry_run.what}'s run from "
            f"{targets.min():g} to {targets.max():g}."
        )
    return targets


def mask_overlaps(scores: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """N x 3 x C: how many pixels of each mask are both predicted and true, and each alone."""
    guess, true = scores.flatten(1, -2) > 0, truth.flatten(1, -2) > 0.5
    return torch.stack([(guess & true).sum(1), guess.sum(1), true.sum(1)], 1)
