"""Cross-entropy with a class for each token or pixel."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch.nn import functional

from fedwarden.errors import InputError
from fedwarden.tasks import metrics
from fedwarden.tasks.objectives.base import DryRun, Objective, same_but_for_ones
from fedwarden.tasks.outputs import Head, Outputs
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import Array

IGNORED = -100
"""The target of a position that does not count, as in torch and transformers."""


@dataclass(frozen=True, kw_only=True)
class PositionCrossEntropy(Objective):
    """A sample's loss is the mean over those of its positions that count."""

    name: ClassVar[str] = "cross-entropy"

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

    def _losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        counted = (targets != IGNORED).flatten(1).sum(1)
        return _position_losses(scores, targets).sum(1) / counted.clamp(min=1)


def with_second_class(scores: torch.Tensor) -> torch.Tensor:
    """One logit z as the two logits (0, z)."""
    return torch.cat([torch.zeros_like(scores), scores], -1) if scores.shape[-1] == 1 else scores


def class_map(dry_run: DryRun, loss: str) -> tuple[Head, Array]:
    """The head of a model that classifies each position, and the int64 class of each."""
    shape, targets = dry_run.shape, dry_run.samples.targets
    places = {-1: shape[:-1], 1: shape[1:], None: shape}
    for axis in (dry_run.channel_axis, -1, 1, None):
        if places[axis] and same_but_for_ones(places[axis], targets.shape[1:]):
            break
    else:
        raise dry_run.mismatch(f"{loss!r} needs a class for each sample, token or pixel")
    classes = max(2, int(np.prod(shape) // np.prod(places[axis])))
    counted = targets[targets != IGNORED]
    if not counted.size:
        raise InputError(f"Every target of the {dry_run.what} is {IGNORED}, so none counts.")
    if (bad := counted[(counted < 0) | (counted >= classes) | (counted % 1 != 0)]).size:
        raise InputError(
            f"The {dry_run.what} has the label {bad[0]}; the model has {classes} classes, numbered "
            f"from 0, and {IGNORED} marks a position to ignore."
        )
    labels = targets.reshape(len(targets), *places[axis]).astype(np.int64)
    return dry_run.head(axis, exclusive=True), labels


def class_overlaps(scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """N x 3 x C: how many positions of each class are both predicted and true, and each alone."""
    truth, guess = targets.flatten(1), scores.argmax(-1).flatten(1)
    counted, empty = truth != IGNORED, truth.new_zeros(len(truth), scores.shape[-1])
    tallies = ((guess, guess == truth), (guess, counted), (truth.clamp(min=0), counted))
    return torch.stack([empty.scatter_add(1, which, add.long()) for which, add in tallies], 1)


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
