"""What a round's updates do to the clean set's loss, at a cost that does not grow with them.

To first order, the fall in a group's loss along an update u is −⟨∇L_group, u⟩. So one backward
pass over each group of clean samples serves every update.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.numerics.deltas import Deltas
from fedwarden.numerics.jobs import working_dtype
from fedwarden.tasks.calibration import scores_and_errors
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.gradients import Gradients, flat_finite
from fedwarden.tasks.outputs import Outputs
from fedwarden.tensors import Array, Arrays

with needs_extra("detector"):
    import torch

_PAIRS = 12
_MAX_PAIRS = 16
"""Pairs of groups, as a rule and with many classes. More estimate a gain's variance better, and
each costs two inner products with every update."""
_MIN_NORMALISED_BATCH = 10
"""A smaller batch's statistics are mostly noise."""
_GRADIENT_BYTES = 1 << 28
"""Gradients are held up to this size, and then the updates are read once for all of them."""


@dataclass(frozen=True)
class ValidationGains:
    """How much each update lowers the calibrated loss of each group of clean samples."""

    by_group: Array
    """n x G. Groups 2k and 2k + 1 are the two halves of one stratum."""
    by_class: Array
    """n x C, from the groups that hold each class. C is 0 for a task without classes."""
    samples: int
    scores: Array | None
    """N x C: the global model's, where each sample has one row of them."""


def gains(clean: CleanSet, deltas: Deltas, *, batch_statistics: bool) -> ValidationGains:
    """With `batch_statistics`, batch normalisation uses each group's own, as in training."""
    groups = _groups(clean, mixed=batch_statistics or clean.runner.needs_batches)
    with torch.inference_mode(False), torch.enable_grad():
        tensors = clean.runner.tensors(deltas.base)
        scores, errors = scores_and_errors(clean, tensors, batch_statistics)
        backward = Gradients(clean, tensors, deltas.layout.parameters, batch_statistics)
        gradients = _gradients(clean, deltas.base, backward, groups, errors)
        size = sum(deltas.base[name].nbytes for name in deltas.layout.parameters)
        held = max(1, _GRADIENT_BYTES // max(1, size))
        parts = [deltas.dot(list(islice(gradients, held))) for _ in groups[::held]]
    by_group = -np.hstack(parts) / [len(rows) for rows in groups]
    if not by_group.any() and deltas.norms(deltas.layout.parameters).any():
        warnings.warn(
            "The clean set's loss has no gradient in the tensors that the clients train, so no "
            "harm can be found. Check that the model does not detach them in evaluation mode.",
            stacklevel=2,
        )
    members = np.zeros((len(groups), clean.classes))
    for group, rows in enumerate(groups if clean.classes else ()):
        members[group] = np.bincount(clean.labels[np.unique(rows)], minlength=clean.classes)
    by_class = by_group @ (members / members.sum(axis=0))
    answers = None if scores is None else scores.numpy(force=True)
    return ValidationGains(by_group, by_class, len(clean.samples), answers)


@torch.no_grad()
def mean_loss(clean: CleanSet, weights: Arrays, *, batch_statistics: bool) -> float:
    runner, samples, tensors = clean.runner, clean.samples, clean.runner.tensors(weights)
    total = 0.0
    for rows in samples.batches():
        outputs = runner.forward(tensors, samples, rows, batch_statistics)
        total += float(clean.objective.losses(outputs, runner.targets(samples, rows)).sum())
    return total / len(samples)


def _groups(clean: CleanSet, *, mixed: bool) -> list[Array]:
    """The same in every round. They follow the classes, unless a batch must mix them."""
    size = len(clean.samples)
    order, pairs = np.arange(size), _PAIRS
    if mixed:
        pairs = min(pairs, size // (2 * _MIN_NORMALISED_BATCH))
    elif clean.classes:
        order = np.argsort(clean.labels, kind="stable")
        pairs = min(_MAX_PAIRS, clean.classes * max(1, _PAIRS // clean.classes))
    strata = np.array_split(order, max(1, min(pairs, size // 2)))
    halves = [stratum[half::2] for stratum in strata for half in (0, 1)]
    # A lone sample is given twice, since a model that squeezes would lose the batch's axis.
    return [np.resize(rows, max(2, len(rows))) for rows in halves]


def _gradients(
    clean: CleanSet,
    base: Arrays,
    backward: Gradients,
    groups: list[Array],
    errors: torch.Tensor | None,
) -> Iterator[dict[str, Array]]:
    """The gradient of each group's summed loss in the parameters that the round carries."""

    def loss(rows: Array, outputs: Outputs) -> torch.Tensor:
        if errors is None:
            return clean.objective.losses(outputs, clean.runner.targets(clean.samples, rows)).sum()
        return (clean.objective.scores(outputs) * errors[rows]).sum()

    for rows in groups:
        yield {
            name: flat_finite(gradient).astype(working_dtype(base[name]), copy=False)
            for name, gradient in backward.of(rows, loss).items()
        }
