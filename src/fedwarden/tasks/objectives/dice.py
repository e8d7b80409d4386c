"""The soft Dice loss of Milletari et al., "V-Net", with plain sums and a smoothing of 1."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch.nn import functional

from fedwarden.tasks import metrics
from fedwarden.tasks.metrics import IGNORED
from fedwarden.tasks.objectives.base import DryRun, Objective, same_but_for_ones
from fedwarden.tasks.objectives.masks import MaskObjective, class_overlaps, rows_with_foreground
from fedwarden.tasks.objectives.targets import class_map, shares
from fedwarden.tensors import Array


@dataclass(frozen=True, kw_only=True)
class Dice(MaskObjective):
    """For a mask in each channel, whose probabilities are sigmoids."""

    name: ClassVar[str] = "dice"

    def for_model(self, dry_run: DryRun) -> tuple[Objective, Array]:
        if len(dry_run.shape) < 2:
            raise dry_run.mismatch("'dice' needs an output for each pixel of an image")
        if not same_but_for_ones(dry_run.shape, dry_run.samples.targets.shape[1:]):
            return ClassMapDice().for_model(dry_run)
        masks = shares(dry_run, self.name)
        return self.for_masks(dry_run, masks), masks

    def _losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        truth, counted = self._truth(targets, scores)
        return _soft_dice(scores.sigmoid() * counted, truth)


@dataclass(frozen=True, kw_only=True)
class ClassMapDice(Objective):
    """For a map of classes, whose probabilities are a softmax."""

    name: ClassVar[str] = "dice"
    ignores: ClassVar[bool] = True

    def for_model(self, dry_run: DryRun) -> tuple[Objective, Array]:
        head, labels = class_map(dry_run, self.name)
        return ClassMapDice(head=head), labels

    def summary(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return class_overlaps(scores, targets)

    def metrics(self, summaries: Array, targets: Array) -> dict[str, float]:
        return metrics.of_class_maps(summaries)

    def rarest_group(self, targets: Array) -> int:
        return rows_with_foreground(targets)

    def _losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        counted = (targets != IGNORED)[..., None]
        truth = functional.one_hot(targets.clamp(min=0), scores.shape[-1])
        return _soft_dice(scores.softmax(-1) * counted, truth * counted)


def _soft_dice(p: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """1 − (2 Σpy + 1) / (Σp + Σy + 1), averaged over the channels, which are last."""
    overlap, total = (p * y).flatten(1, -2).sum(1), (p + y).flatten(1, -2).sum(1)
    return 1 - ((2 * overlap + 1) / (total + 1)).mean(1)
