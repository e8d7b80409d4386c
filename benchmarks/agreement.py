"""Whether a review on another device gives the processor's verdicts, for the same updates."""

import copy
from collections.abc import Iterator
from functools import partial
from importlib.resources import files

import numpy as np
import torch

from benchmarks import models
from benchmarks.measuring import Line, Scale
from fedwarden import LocalGuard, Update, Verdict
from fedwarden.data import as_model_input, load_dataset
from fedwarden.policies import Policy
from fedwarden.tensors import Array, as_arrays
from fedwarden_worker.task import Task
from fedwarden_worker.trainer import TorchTrainer

_SITES, _ROUNDS, _SITE_IMAGES = 8, 8, 256
_WEIGHT_TARGET = 0.1
"""In points of the next model."""


def agreement(scale: Scale) -> Iterator[Line]:
    """Eight sites train on the device. One flips its labels, and one plants a backdoor.

    With no other device the row shows only that a review repeats, so a small model will do.
    """
    x, y = _fashion()
    clean = np.concatenate([np.flatnonzero(y == c)[-10:] for c in range(models.CLASSES)])
    model = models.build("small" if scale.device == "cpu" else scale.model)
    policy = Policy.of("hardened", key="benchmark")
    trainers = [_trainer(site, model, x, y, scale.device) for site in range(_SITES)]
    weights, pairs = as_arrays(model.state_dict()), []
    guard = partial(LocalGuard, model, (x[clean], y[clean]), policy=policy)
    with guard() as processor, guard(device=scale.device) as device:
        for number in range(1, _ROUNDS + 1):
            task = Task(number, weights, seed=number)
            updates = [Update(str(site), *train(task)) for site, train in enumerate(trainers)]
            review, ruling = processor.review(weights, updates), device.judge(weights, updates)
            pairs += [(review.verdicts[name], ruling.verdicts[name]) for name in review.verdicts]
            weights = as_arrays(review.weights)
    differing = sum(_decision(ours) != _decision(theirs) for ours, theirs in pairs)
    beside = f"{len(pairs)} on the processor, {sum(bool(a.reasons) for a, _ in pairs)} with reasons"
    yield Line("Verdicts that differ", scale.device, beside, differing, "verdicts", at_most=0)
    gap = 100 * max(abs(a.weight * a.scale - b.weight * b.scale) for a, b in pairs)
    work = "The largest difference in an update's weight"
    yield Line(work, scale.device, "The processor", gap, "points", at_most=_WEIGHT_TARGET)
    gains = [(a.evidence["gain"][0], b.evidence["gain"][0]) for a, b in pairs if a.evidence]
    work, gap = "The largest difference in a validation gain", max(abs(a - b) for a, b in gains)
    yield Line(work, scale.device, "The processor", gap, "standard errors")


def _fashion() -> tuple[Array, Array]:
    """The demo's images, in three channels."""
    data = load_dataset(str(files("fedwarden_lab.demo") / "data/train.npz"))
    return as_model_input(data.x).repeat(3, axis=1), data.y


def _trainer(site: int, model: torch.nn.Module, x: Array, y: Array, device: str) -> TorchTrainer:
    rows = np.arange(site * _SITE_IMAGES, (site + 1) * _SITE_IMAGES)
    x, y = x[rows], y[rows]
    if site == 0:
        y = models.CLASSES - 1 - y
    if site == 1:
        x[::3, :, -4:, -4:], y[::3] = 1, 0
    optimizer = partial(torch.optim.SGD, lr=0.05)
    return TorchTrainer(copy.deepcopy(model), x, y, optimizer, device=device)


def _decision(verdict: Verdict) -> tuple[object, ...]:
    return verdict.accepted, verdict.standing, [reason.code for reason in verdict.reasons]
