"""The soft Dice loss of Milletari et al., "V-Net", with plain sums and a smoothing of 1."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch.nn import functional

from fedwarden.tasks import metrics
from fedwarden.tasks.objectives.base import DryRun, Objective, same_but_for_ones
from fedwarden.tasks.objectives.binary import mask_overlaps, shares
from fedwarden.tasks.objectives.per_position import IGNORED, class_map, class_overlaps
from fedwarden.tensors import Array


@dataclass(frozen=True, kw_only=True)
class Dice(Objective):
    """1 − (2 Σpy + 1) / (Σp + Σy + 1), averaged over the channels."""

    name: ClassVar[str] = "dice"

    exclusive: bool = False
    """Whether a target is a map of classes, and not a mask for each channel."""

    def for_model(self, dry_run: DryRun) -> tuple[Objective, Array]:
        shape = dry_run.shape
        if len(shape) < 2:
            raise dry_run.mismatch("'dice' needs an output for each pixel of an image")
        if not same_but_for_ones(shape, dry_run.samples.targets.shape[1:]):
            head, labels = class_map(dry_run, self.name)
            return replace(self, head=head, exclusive=True), labels
        head = dry_run.head(1 if len(shape) > 2 or shape[0] == 1 else None)
        return replace(self, head=head, exclusive=False), shares(dry_run, self.name)

    def summary(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if self.exclusive:
            return class_overlaps(scores, targets)
        return mask_overlaps(scores, self._as_scores(targets, scores))

    def metrics(self, summaries: Array, targets: Array) -> dict[str, float]:
        if self.exclusive:
            return metrics.of_class_maps(summaries)
        return metrics.of_masks(summaries, targets.size)

    def _losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if self.exclusive:
            counted = (targets != IGNORED)[..., None]
            p = scores.softmax(-1) * counted
            y = functional.one_hot(targets.clamp(min=0), scores.shape[-1]) * counted
        else:
            p, y = scores.sigmoid(), self._as_scores(targets, scores)
        overlap, total = (p * y).flatten(1, -2).sum(1), (p + y).flatten(1, -2).sum(1)
        return 1 - ((2 * overlap + 1) / (total + 1)).mean(1)
