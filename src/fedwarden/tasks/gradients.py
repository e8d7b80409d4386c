"""What a round's updates do to the clean set's loss, at a cost that does not grow with them.

To first order, the fall in a group's loss along an update u is −⟨∇L_group, u⟩. So one backward
pass over each group of clean samples serves every update.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.numerics.deltas import Deltas, working_dtype
from fedwarden.tasks.calibration import calibrated_errors
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.runner import Tensors
from fedwarden.tensors import Array, Arrays

with needs_extra("detector"):
    import torch

_PAIRS = 12
_MAX_PAIRS = 16
_MIN_NORMALISED_BATCH = 10
_GRADIENT_BYTES = 1 << 28
"""Gradients are held up to this size, and then the updates are read once for all of them."""


@dataclass(frozen=True)
class Gains:
    """How much each update lowers the calibrated loss of each group of clean samples."""

    by_group: Array
    """n x G. Groups 2k and 2k + 1 are the two halves of one stratum."""
    by_class: Array
    """n x C, from the groups that hold each class. C is 0 for a task without classes."""
    samples: int


def gains(clean: CleanSet, deltas: Deltas, *, batch_statistics: bool) -> Gains:
    """With `batch_statistics`, batch normalisation uses each group's own, as in training."""
    groups = _groups(clean, batch_statistics)
    with torch.inference_mode(False), torch.enable_grad():  # type: ignore[no-untyped-call]
        gradients = _gradients(clean, deltas, groups, batch_statistics)
        size = sum(deltas.base[name].nbytes for name in deltas.layout.parameters)
        held = max(1, _GRADIENT_BYTES // max(1, size))
        parts = [deltas.along(list(islice(gradients, held))) for _ in groups[::held]]
    by_group = -np.hstack(parts) / [len(rows) for rows in groups]
    members = np.zeros((len(groups), clean.classes))
    for group, rows in enumerate(groups if clean.classes else ()):
        members[group] = np.bincount(clean.labels[rows], minlength=clean.classes)
    return Gains(by_group, by_group @ (members / members.sum(axis=0)), len(clean.samples))


@torch.no_grad()
def mean_loss(clean: CleanSet, weights: Arrays, *, batch_statistics: bool) -> float:
    runner, samples, tensors = clean.runner, clean.samples, clean.runner.tensors(weights)
    total = 0.0
    for rows in samples.batches():
        outputs = runner.forward(tensors, samples, rows, batch_statistics)
        total += float(clean.objective.losses(outputs, runner.targets(samples, rows)).sum())
    return total / len(samples)


def _groups(clean: CleanSet, batch_statistics: bool) -> list[Array]:
    """The same in every round. They follow the classes, unless a batch must mix them."""
    size = len(clean.samples)
    order, pairs = np.arange(size), _PAIRS
    if batch_statistics:
        pairs = min(pairs, size // (2 * _MIN_NORMALISED_BATCH))
    elif clean.classes:
        order = np.argsort(clean.labels, kind="stable")
        pairs = min(_MAX_PAIRS, clean.classes * max(1, _PAIRS // clean.classes))
    strata = np.array_split(order, max(1, min(pairs, size // 2)))
    return [stratum[half::2] for stratum in strata for half in (0, 1)]


def _gradients(
    clean: CleanSet, deltas: Deltas, groups: list[Array], batch_statistics: bool
) -> Iterator[dict[str, Array]]:
    """The gradient of each group's summed loss in the parameters that the round carries."""
    runner, objective = clean.runner, clean.objective
    tensors: Tensors = {name: t.detach() for name, t in runner.tensors(deltas.base).items()}
    errors = calibrated_errors(clean, tensors, batch_statistics)
    names = [name for name in deltas.layout.parameters if name in tensors]
    leaves = [tensors[name].requires_grad_() for name in names]
    for group in groups:
        total: dict[str, torch.Tensor] = {}
        for rows in (group[batch] for batch in clean.samples.take(group).batches()):
            outputs = runner.forward(tensors, clean.samples, rows, batch_statistics)
            if errors is None:
                loss = objective.losses(outputs, runner.targets(clean.samples, rows)).sum()
            else:
                loss = (objective.scores(outputs) * errors[rows]).sum()
            if loss.requires_grad:
                parts = torch.autograd.grad(loss, leaves, materialize_grads=True)
                for name, part in zip(names, parts, strict=True):
                    total[name] = total[name] + part if name in total else part
        yield {name: _flat(part, deltas.base[name]) for name, part in total.items()}


def _flat(gradient: torch.Tensor, like: Array) -> Array:
    wide = gradient if gradient.dtype == torch.float64 else gradient.float()
    return wide.reshape(-1).numpy(force=True).astype(working_dtype(like), copy=False)
