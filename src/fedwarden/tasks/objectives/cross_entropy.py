"""Cross-entropy with one class a sample: the default task."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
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
        shape, targets = dry_run.shape, dry_run.samples.targets
        classes, single = max((2, *shape)), targets.size == len(targets)
        # A head of convolutions gives a sample's logits as C x 1 x 1.
        if len(shape) > 1 and not (single and np.prod(shape) <= classes):
            return PositionCrossEntropy().for_model(dry_run)
        if targets.shape[1:] == (classes,) and np.isin(targets, (0, 1)).all():
            targets = targets.argmax(axis=1) if (targets.sum(axis=1) == 1).all() else targets
        labels = class_labels(targets.ravel() if single else targets, dry_run.what)
        if labels.max() >= classes:
            raise InputError(
                f"The {dry_run.what} has the label {labels.max()}; the model has {classes} classes."
                + " For a task other than classification, name its `loss`." * (classes == 2)
            )
        head = dry_run.head(1 + shape.index(max(shape)) if shape else None, exclusive=True)
        return replace(self, head=head, classes=classes), labels

    def scores(self, outputs: Outputs) -> torch.Tensor:
        return with_second_class(self.head.scores(outputs).flatten(1))

    def metrics(self, summaries: Array, targets: Array) -> dict[str, float]:
        return metrics.of_classes(summaries, targets)

    def _losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(scores, targets, reduction="none")
