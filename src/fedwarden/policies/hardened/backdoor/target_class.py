"""Whether an update teaches that ordinary inputs of other classes belong to one class.

A backdoor does, whatever its trigger, until the model has learnt it. So each update is fitted by
the steps that *probes*, clean samples with some label, would take in all of the model's layers.
A class has:

- a *true* one: its own samples. An honest update is a mix of these, in any proportions.
- a *foreign* one: samples of the other classes that are unlike it, with its label.
- a *swapped* one, if it is the target of the round's likeliest swap: the source's, with its label.

What only a foreign or a swapped probe explains is a *push* toward that class.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.measure.meter import Meter
from fedwarden.numerics.geometry import ratio
from fedwarden.policies.hardened.backdoor import limits
from fedwarden.policies.hardened.memory import recall_each
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array

_TRUE, _FOREIGN, _SWAPPED, _CHANCE = range(4)
"""A fit is n x 4 x C: the share of an update that only each probe explains, and then the variance
that the draw of the clean set gives to a push."""


@dataclass(frozen=True)
class TargetClass:
    """Each array has one entry an update."""

    target: Array
    """The class toward which its sender has pushed most of late."""
    now: Array
    """Its own push toward that class, over what chance gives."""
    lately: Array
    """The same of its sender's recent updates."""
    excess: Array
    """n x C: its sender's recent push toward each class, beyond the median client's.

    A mean of few rounds is noisier, and counts for less.
    """
    new: Array
    """Whether its sender has too few rounds for that to tell."""
    memory: dict[str, Array]
    """What to remember."""

    @classmethod
    def of(
        cls,
        meter: Meter,
        chances: Array,
        units: Array,
        voters: Array,
        rng: np.random.Generator,
        memories: Sequence[Memory],
    ) -> "TargetClass":
        """`chances` are the global model's log probabilities, and `units` from `push_units`.

        `voters` marks the updates from which the median push is taken.
        """
        clean = meter.clean
        assert clean is not None
        earlier = recall_each(memories, "pushes", 1 + 4 * clean.classes)
        rounds = limits.PUSH_FADING * earlier[:, :1] + 1
        past = earlier[:, 1:].reshape(-1, 4, clean.classes)
        swap = _likeliest_swap(past, np.exp(chances), clean.labels)
        found = meter.pushes(chances, swap, rng)
        shares = np.nan_to_num(ratio(found.products, units[:, None]))
        true, foreign = np.split(shares[:, :-1], 2, axis=1)
        swapped = shares[:, -1:] * (np.arange(clean.classes) == swap[1])
        fit = np.stack([true, foreign, swapped, np.square(true) @ found.leaks], axis=1)
        recent = past + (fit - past) / rounds[:, None]
        leads = _leads(fit), _leads(recent)
        target = leads[1].argmax(axis=1)
        errors = -np.expm1(chances[np.arange(len(chances)), clean.labels])
        chance = _chance(recent, np.bincount(clean.labels, errors))
        now, lately = ((one / chance)[np.arange(len(fit)), target] for one in leads)
        steadiness = np.sqrt(np.minimum(1, rounds / limits.PUSH_ROUNDS))
        excess = _leads(_beyond_median(recent, voters)) / chance * steadiness
        memory = {"pushes": np.hstack([rounds, recent.reshape(len(fit), -1)])}
        return cls(target, now, lately, excess, rounds[:, 0] < limits.PUSH_ROUNDS, memory)


def _likeliest_swap(past: Array, chances: Array, labels: Array) -> tuple[int, int]:
    """A source that the model mistakes for a target, or that two clients unlearn as they push that.

    The mistakes show while a swap works, and the records once its senders have no weight.
    """
    members = labels == np.arange(chances.shape[1])[:, None]
    confusion = ratio(members @ chances, members.sum(axis=1, keepdims=True))
    signs = limits.CONFUSION * (confusion - confusion.T)
    pushes, some = np.maximum(_pushes(past), past[:, _SWAPPED]), min(len(past), 2)
    for row, learnt in zip(signs, past[:, _TRUE].T, strict=True):
        row += np.partition(pushes - learnt[:, None], -some, axis=0)[-some:].mean(axis=0)
    np.fill_diagonal(signs, -np.inf)
    source, target = divmod(int(signs.argmax()), len(signs))
    return source, target


def push_units(norms: Array, median: float, counts: Array) -> Array:
    """Of what a push is a share: mostly an ordinary norm, since wrong labels make large ones."""
    ordinary = norms.clip(median, median * np.maximum(1, counts / np.median(counts)))
    return np.asarray(np.hypot(norms, 3 * ordinary) / np.sqrt(5))


def _pushes(fit: Array) -> Array:
    """n x C, less what spills over from each class's true probe."""
    spills = np.array(limits.SPILL)[:, None] * fit[:, [_TRUE]].clip(0)
    return np.asarray(np.max(fit[:, [_FOREIGN, _SWAPPED]] - spills, axis=1))


def _leads(fit: Array) -> Array:
    """n x C pushes, less the next two classes'. Other equipment pushes toward all its classes."""
    pushes = _pushes(fit)
    rivals = np.sort(pushes, axis=1)[:, -3:-1].clip(0)
    return np.asarray(pushes - np.linalg.norm(rivals, axis=1, keepdims=True))


def _beyond_median(fit: Array, voters: Array) -> Array:
    """Once attackers have moved the model their way they push less, but the others push back."""
    usual = np.median(fit[voters], axis=0) if voters.any() else np.zeros(fit.shape[1:])
    usual[_TRUE] = 0
    return np.asarray(fit - usual)


def _chance(fit: Array, errors: Array) -> Array:
    """n x C sizes of an honest push. `errors` is the model's, summed over each class's samples.

    Inputs from other equipment fit no probe well, so all classes' figures scatter, either way.
    """
    classes, unseen = fit.shape[2], 1 + limits.UNSEEN / (1 + errors)
    least = limits.LEAST_CHANCE * np.sqrt(max(1, limits.FEW_CLASSES / classes))
    drawn = least + np.sqrt(fit[:, _CHANCE].mean(axis=1))
    others = np.sort(np.square(fit[:, _FOREIGN]), axis=1)[:, :-1]
    scatter = np.sqrt(others.sum(axis=1) / (max(classes, limits.FEW_CLASSES) - 1))
    return np.outer(np.maximum(drawn, limits.SCATTER * scatter), unseen)
