"""Squared error, for regression on one value or many."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch

from fedwarden.tasks import metrics
from fedwarden.tasks.objectives.base import DryRun, Objective
from fedwarden.tasks.outputs import Head
from fedwarden.tensors import Array


@dataclass(frozen=True, kw_only=True)
class SquaredError(Objective):
    """The mean of (z − y)² over a sample's outputs, which are taken as they are."""

    name: ClassVar[str] = "mse"
    scales: tuple[float, ...] = (1.0,)
    """What each label was divided by, so that `mae` and `rmse` come in the labels' own units."""

    def for_model(self, dry_run: DryRun) -> tuple[Objective, Array]:
        return replace(self, head=Head(dry_run.channel_axis)), dry_run.like_outputs(self.name)

    def summary(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return torch.stack([scores, self._as_scores(targets, scores)], 1).flatten(2)

    def metrics(self, summaries: Array, targets: Array) -> dict[str, float]:
        return metrics.of_values(summaries[:, 0] * self.scales, summaries[:, 1] * self.scales)

    def _losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return ((scores - self._as_scores(targets, scores)) ** 2).flatten(1).mean(1)
