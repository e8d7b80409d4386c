"""Bringing targets into one form, whatever their layout: a class or a share for each position."""

import numpy as np

from fedwarden.errors import InputError
from fedwarden.tasks.metrics import IGNORED
from fedwarden.tasks.objectives.base import DryRun, same_but_for_ones
from fedwarden.tasks.outputs import Head
from fedwarden.tensors import Array


def class_map(dry_run: DryRun, loss: str) -> tuple[Head, Array]:
    """The head of a model that classifies each position, and the int64 class of each."""
    shape, targets = dry_run.shape, dry_run.samples.targets
    axes: list[int | None] = [dry_run.channel_axis, -1, 1, None]
    if same_but_for_ones(shape, targets.shape[1:]):
        targets = targets.reshape(len(targets), *shape)
        if np.isin(targets, (0, 1, IGNORED)).all() and (hot := one_hot_axis(targets)):
            ignored = (targets == IGNORED).any(axis=hot)
            targets, axes = np.where(ignored, IGNORED, targets.argmax(axis=hot)), [hot]
    places = {-1: shape[:-1], 1: shape[1:], None: shape}
    for axis in axes:
        if places[axis] and same_but_for_ones(places[axis], targets.shape[1:]):
            break
    else:
        raise dry_run.mismatch(f"{loss!r} needs a class for each sample, token or pixel")
    classes = max(2, int(np.prod(shape) // np.prod(places[axis])))
    counted = _counted(targets, dry_run)
    if (bad := counted[(counted < 0) | (counted >= classes) | (counted % 1 != 0)]).size:
        raise InputError(
            f"The {dry_run.what} has the label {bad[0]}; the model has {classes} classes, numbered "
            f"from 0, and {IGNORED} marks a position to ignore."
        )
    labels = targets.reshape(len(targets), *places[axis]).astype(np.int64)
    return dry_run.head(axis, exclusive=True), labels


def shares(dry_run: DryRun, loss: str) -> Array:
    """Targets from 0 to 1, or ignored, in the shape of the outputs."""
    targets = dry_run.like_outputs(loss)
    counted = _counted(targets, dry_run)
    if counted.min() < 0 or counted.max() > 1:
        raise InputError(
            f"The loss {loss!r} needs targets from 0 to 1, or {IGNORED} for one to ignore, and the "
            f"{dry_run.what}'s run from {counted.min():g} to {counted.max():g}."
        )
    return targets


def one_hot_axis(targets: Array) -> int | None:
    """The axis, 1 or −1, along which each position's shares sum to 1, if only one is such."""

    def sums_to_one(axis: int) -> bool:
        totals = targets.sum(axis=axis)[(targets != IGNORED).all(axis=axis)]
        return bool(totals.size) and np.allclose(totals, 1, atol=0.01)

    found = [axis for axis in (1, -1) if targets.shape[axis] > 1 and sums_to_one(axis)]
    return found[0] if len(found) == 1 else None


def mask_axis(shape: tuple[int, ...]) -> int | None:
    """Channels are first, as in torch, unless the last axis is the shortest. H x W has none."""
    if shape[-1] < min(shape[:-1]) and (len(shape) > 2 or shape[-1] == 1):
        return -1
    return 1 if len(shape) > 2 or shape[0] == 1 else None


def _counted(targets: Array, dry_run: DryRun) -> Array:
    if not (counted := targets[targets != IGNORED]).size:
        raise InputError(f"Every target of the {dry_run.what} is {IGNORED}, so none counts.")
    return np.asarray(counted)
