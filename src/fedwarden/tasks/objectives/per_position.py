"""Cross-entropy with a class for each token or pixel."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch.nn import functional

from fedwarden.tasks import metrics
from fedwarden.tasks.metrics import IGNORED
from fedwarden.tasks.objectives.base import DryRun, Objective
from fedwarden.tasks.objectives.masks import class_overlaps, rows_with_foreground
from fedwarden.tasks.objectives.targets import class_map
from fedwarden.tasks.outputs import Outputs
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import Array


@dataclass(frozen=True, kw_only=True)
class PositionCrossEntropy(Objective):
    """A sample's loss is the mean over those of its positions that count."""

    name: ClassVar[str] = "cross-entropy"
    ignores: ClassVar[bool] = True

    def for_model(self, dry_run: DryRun) -> tuple[Objective, Array]:
        head, labels = class_map(dry_run, self.name)
        return replace(self, head=head), _next_tokens(dry_run.samples, labels)

    def scores(self, outputs: Outputs) -> torch.Tensor:
        return with_second_class(self.head.scores(outputs))

    def summary(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if targets.ndim > 2:
            return class_overlaps(scores, targets)
        right = (scores.argmax(-1) == targets).sum(1)
        return torch.stack([right, _position_losses(scores, targets).sum(1)], 1)

    def metrics(self, summaries: Array, targets: Array) -> dict[str, float]:
        if targets.ndim > 2:
            return metrics.of_class_maps(summaries)
        accuracy, loss = summaries.sum(axis=0) / (targets != IGNORED).sum()
        with np.errstate(over="ignore"):
            return {"accuracy": accuracy, "perplexity": np.exp(loss)}

    def rarest_group(self, targets: Array) -> int:
        return rows_with_foreground(targets) if targets.ndim > 2 else self.counted_rows(targets)

    def _losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        counted = (targets != IGNORED).flatten(1).sum(1)
        return _position_losses(scores, targets).sum(1) / counted.clamp(min=1)


def with_second_class(scores: torch.Tensor) -> torch.Tensor:
    """One logit z as the two logits (0, z)."""
    return torch.cat([torch.zeros_like(scores), scores], -1) if scores.shape[-1] == 1 else scores


def _position_losses(scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    flat = functional.cross_entropy(scores.flatten(0, -2), targets.flatten(), reduction="none")
    return flat.reshape(len(targets), -1)


def _next_tokens(samples: Samples, labels: Array) -> Array:
    """Targets that repeat the input tokens ask for the next one, as they do in transformers."""
    named = samples.inputs if isinstance(samples.inputs, dict) else {"input_ids": samples.inputs}
    tokens = named.get("input_ids")
    if tokens is None or tokens.dtype.kind not in "iu" or labels.ndim != 2:
        return labels
    if tokens.shape != labels.shape or ((labels != tokens) & (labels != IGNORED)).any():
        return labels
    real = np.broadcast_to(named.get("attention_mask", 1), labels.shape) != 0
    following = np.where(real[:, :-1] & real[:, 1:], labels[:, 1:], IGNORED)
    return np.pad(following, ((0, 0), (0, 1)), constant_values=IGNORED)
