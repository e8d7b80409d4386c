"""The user's own loss function."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

from fedwarden.errors import InputError
from fedwarden.tasks import metrics
from fedwarden.tasks.objectives.base import DryRun, Loss, Objective
from fedwarden.tasks.outputs import Outputs, main_tensor
from fedwarden.tensors import Array


@dataclass(frozen=True, kw_only=True)
class CustomLoss(Objective):
    """The function gets the outputs as the model gives them, and float targets in their dtype."""

    name: ClassVar[str] = "a function"

    function: Loss

    def for_model(self, dry_run: DryRun) -> tuple[Objective, Array]:
        targets, classes = dry_run.samples.targets, 0
        labelled = targets.ndim == 1 and targets.dtype.kind in "iu" and len(dry_run.shape) == 1
        if labelled and targets.min() >= 0 and max(1, targets.max()) < dry_run.shape[0]:
            targets, classes = targets.astype(np.int64), dry_run.shape[0]
        checked = replace(
            self, head=dry_run.head(dry_run.channel_axis, exclusive=True), classes=classes
        )
        scores = checked.scores(dry_run.outputs).detach().requires_grad_()
        samples = replace(dry_run.samples, targets=targets)
        first = dry_run.runner.targets(samples, slice(len(scores)))
        with torch.enable_grad():
            try:
                losses = checked.losses(dry_run.outputs, first, scores)
            except InputError:
                raise
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                raise InputError(f"The loss fails on the {dry_run.what}: {cause}") from error
        if not losses.requires_grad:
            raise InputError(
                "The loss has no gradient: compute it with torch from the model's main output, "
                "which is `logits` or else the first tensor."
            )
        return checked, targets

    def losses(
        self, outputs: Outputs, targets: torch.Tensor, scores: torch.Tensor | None = None
    ) -> torch.Tensor:
        if targets.is_floating_point():
            targets = targets.to(main_tensor(outputs).dtype)
        if scores is not None:
            outputs = self.head.outputs(scores, outputs)
        return self._losses(outputs, targets)

    def summary(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return scores if self.classes else scores.new_zeros(len(scores))

    def metrics(self, summaries: Array, targets: Array) -> dict[str, float]:
        return metrics.of_classes(summaries, targets) if self.classes else {}

    def _losses(self, scores: Outputs, targets: torch.Tensor) -> torch.Tensor:
        losses, count = self.function(scores, targets), len(targets)
        if isinstance(losses, torch.Tensor) and losses.shape in ((count,), (count, 1)):
            return losses.reshape(count)
        found = tuple(losses.shape) if isinstance(losses, torch.Tensor) else type(losses).__name__
        raise InputError(
            f"The loss must return a tensor of one loss a sample, of shape ({count},); got "
            f'{found}. Give torch\'s losses reduction="none", and average over any other axes.'
        )
