"""Cross-entropy with one class a sample: the default task."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch.nn import functional

from fedwarden.errors import InputError
from fedwarden.tasks import metrics
from fedwarden.tasks.objectives.base import DryRun, Objective
from fedwarden.tasks.objectives.per_position import PositionCrossEntropy, with_second_class
from fedwarden.tasks.outputs import Outputs
from fedwarden.tasks.samples import class_labels
from fedwarden.tensors import Array


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(Objective):
    """−log softmax(z)_y. One logit stands for two classes."""

    name: ClassVar[str] = "cross-entropy"
    verb: ClassVar[str] = "classify"

    def for_model(self, dry_run: DryRun) -> tuple[Objective, Array]:
        if len(dry_run.shape) > 1:
            return PositionCrossEntropy().for_model(dry_run)
        labels = class_labels(dry_run.samples.targets, dry_run.what)
        classes = max((2, *dry_run.shape))
        if labels.max() >= classes:
            raise InputError(
                f"The {dry_run.what} has the label {labels.max()}; the model has {classes} classes."
                + " For a task other than classification, name its `loss`." * (classes == 2)
            )
        head = dry_run.head(dry_run.channel_axis, exclusive=True)
        return replace(self, head=head, classes=classes), labels

    def scores(self, outputs: Outputs) -> torch.Tensor:
        return with_second_class(self.head.scores(outputs))

    def metrics(self, summaries: Array, targets: Array) -> dict[str, float]:
        return metrics.of_classes(summaries, targets)

    def _losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(scores, targets, reduction="none")
