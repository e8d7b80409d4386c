"""What the objectives of segmentation share: counting pixels, for the accuracy and the Dice."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch

from fedwarden.tasks import metrics
from fedwarden.tasks.metrics import IGNORED
from fedwarden.tasks.objectives.base import DryRun, Objective
from fedwarden.tasks.objectives.targets import mask_axis, one_hot_axis
from fedwarden.tensors import Array


@dataclass(frozen=True, kw_only=True)
class MaskObjective(Objective):
    """A task whose targets are a mask for each channel of the outputs."""

    ignores: ClassVar[bool] = True

    one_hot: bool = False
    """Whether the masks are a map of classes in another form, and so are scored as one."""

    def for_masks(self, dry_run: DryRun, masks: Array) -> Self:
        hot = one_hot_axis(masks)
        return replace(self, head=dry_run.head(hot or mask_axis(dry_run.shape)), one_hot=bool(hot))

    def summary(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        truth, counted = self._truth(targets, scores)
        if self.one_hot:
            return class_overlaps(scores, truth.argmax(-1).where(counted.all(-1), IGNORED))
        guess, true = ((scores > 0) & counted).flatten(1, -2), truth.flatten(1, -2) > 0.5
        return torch.stack([(guess & true).sum(1), guess.sum(1), true.sum(1)], 1)

    def metrics(self, summaries: Array, targets: Array) -> dict[str, float]:
        if self.one_hot:
            return metrics.of_class_maps(summaries)
        return metrics.of_masks(summaries, int((targets != IGNORED).sum()))

    def rarest_group(self, targets: Array) -> int:
        if self.one_hot and self.head.axis:  # The first channel is the background.
            targets = np.delete(targets, 0, self.head.axis)
        return rows_with_foreground(targets)

    def _truth(
        self, targets: torch.Tensor, scores: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """In the shape of the scores: the masks, with 0 where ignored, and which values count."""
        truth = self._as_scores(targets, scores)
        return truth.clamp(min=0), truth != IGNORED


def rows_with_foreground(targets: Array) -> int:
    """The rows on which a Dice rests."""
    return int((targets > 0.5).reshape(len(targets), -1).any(axis=1).sum())


def class_overlaps(scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """N x 3 x C: how many positions of each class are both predicted and true, and each alone."""
    truth, guess = targets.flatten(1), scores.argmax(-1).flatten(1)
    counted, empty = truth != IGNORED, truth.new_zeros(len(truth), scores.shape[-1])
    tallies = ((guess, guess == truth), (guess, counted), (truth.clamp(min=0), counted))
    return torch.stack([empty.scatter_add(1, which, add.long()) for which, add in tallies], 1)
