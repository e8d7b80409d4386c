"""Whether an update teaches that ordinary inputs of other classes belong to one class.

A backdoor does, whatever its trigger, until the model has learnt it. So each update is fitted by
the steps that lessons on clean samples would take, in all of the model's layers. A class has three:

- *true*: its own samples. An honest update is a mix of these, in any proportions.
- *far*: the samples of other classes that are least like it, with its label.
- *swapped*: samples of one other class, the round's source, with its label.

What only a far or a swapped lesson explains is a *push* toward that class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.numerics.geometry import ratio
from fedwarden.policies.base import Round
from fedwarden.policies.hardened import limits
from fedwarden.policies.hardened.notes import recall_each
from fedwarden.policies.hardened.sketches import Sample
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array

if TYPE_CHECKING:
    from fedwarden.tasks.cleanset import CleanSet

_TRUE, _FAR, _SWAPPED, _CHANCE = range(4)
"""A fit is n x 4 x C: the share of an update that only each lesson explains, and then the variance
that the draw of the clean set gives to a push."""


@dataclass(frozen=True)
class Relabelling:
    """Each array has one entry an update."""

    target: Array
    """The class toward which its sender has pushed most of late."""
    now: Array
    """Its own push toward that class, over what chance gives."""
    lately: Array
    """The same of its sender's recent updates."""
    notes: dict[str, Array]
    """What to remember."""

    @classmethod
    def of(
        cls,
        round_: Round,
        clean: "CleanSet",
        scores: Array,
        units: Array,
        key: bytes,
        memories: Sequence[Memory],
        *,
        batch_statistics: bool,
    ) -> "Relabelling":
        """`scores` are the global model's, and `units` the lengths of which pushes are shares."""
        from fedwarden.tasks.lessons import syllabus, taught

        seed, deltas = [round_.number, int.from_bytes(key), 1], round_.deltas
        earlier = recall_each(memories, "pushes", 1 + 4 * clean.classes)
        rounds = limits.PUSH_FADING * earlier[:, :1] + 1
        past = earlier[:, 1:].reshape(-1, 4, clean.classes)
        # A swap unlearns its source, which a client's record shows before its target is known.
        source = int(past[:, _TRUE].min(axis=0).argmin())
        sample = Sample(deltas, seed)
        lessons = syllabus(clean, scores, source, np.random.default_rng(seed), batch_statistics)
        steps = taught(clean, deltas.base, lessons, sample.places, batch_statistics)
        readers, leaks = _readers(steps * sample.factors)
        readers *= sample.factors
        found = np.vstack([some @ readers.T for _, some in sample.differences()])
        true, far, swapped = np.split(np.nan_to_num(ratio(found, units[:, None])), 3, axis=1)
        swapped[:, source] = 0
        fit = np.stack([true, far, swapped, np.square(true) @ leaks], axis=1)
        recent = past + (fit - past) / rounds[:, None]
        chance = _chance(recent)
        target = _leads(recent).argmax(axis=1)
        now, lately = (_leads(one)[np.arange(len(fit)), target] / chance for one in (fit, recent))
        notes = {"pushes": np.hstack([rounds, recent.reshape(len(fit), -1)])}
        return cls(target, now, lately, notes)


def _readers(steps: Array) -> tuple[Array, Array]:
    """3C unit vectors, each along what a lesson adds to the other true and far ones.

    Also C x C leaks: the squared push toward a class, for each unit of a true lesson, that
    another draw of that lesson's samples would give. The gap between its halves stands for that.
    """
    first, second, far, swapped = np.split(steps, 4)
    lengths = np.linalg.norm(np.vstack([first + second, far, swapped]), axis=1, keepdims=True)
    basis, rest = np.split(ratio(np.vstack([first + second, far, swapped]), lengths), [2 * len(far)])
    inverse = np.linalg.inv(basis @ basis.T + limits.RIDGE * np.eye(len(basis)))
    duals, overlaps, gains = inverse @ basis, rest @ basis.T, np.sqrt(inverse.diagonal())[:, None]
    left = 1 + limits.RIDGE - np.sum(overlaps @ inverse * overlaps, axis=1, keepdims=True)
    readers = np.vstack([duals / gains, (rest - overlaps @ duals) / np.sqrt(left)])
    gaps = gains[: len(far)] * ratio(first - second, lengths[: len(far)])
    return readers, np.square(gaps @ np.split(readers, 3)[_FAR].T)


def _leads(fit: Array) -> Array:
    """n x C pushes, less the next two classes'. Other equipment pushes toward all its classes."""
    pushes = np.maximum(fit[:, _FAR], fit[:, _SWAPPED]) - limits.SPILL * fit[:, _TRUE].clip(0)
    rivals = np.sort(pushes, axis=1)[:, -3:-1].clip(0)
    return np.asarray(pushes - np.linalg.norm(rivals, axis=1, keepdims=True))


def _chance(fit: Array) -> Array:
    least = limits.LEAST_CHANCE * np.sqrt(max(1, limits.FEW_CLASSES / fit.shape[2]))
    return np.asarray(least + np.sqrt(fit[:, _CHANCE].mean(axis=1)))
