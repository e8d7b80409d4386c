"""Whether the federation shows a sign of attack, and who has earned influence while it does."""

from typing import TYPE_CHECKING

import numpy as np

from fedwarden.numerics.geometry import shares
from fedwarden.policies.hardened import limits
from fedwarden.policies.hardened.bounds import Bounds
from fedwarden.policies.hardened.facts import Facts
from fedwarden.policies.hardened.notes import recall
from fedwarden.policies.hardened.signals import ramp, trains
from fedwarden.tensors import Array

if TYPE_CHECKING:
    from fedwarden.tasks.cleanset import CleanSet


def alert_level(facts: Facts, wide: Bounds, tight: Bounds, trust: Array) -> float:
    """A cumulative sum of the signs of attack (Page's test). Above 1 the bounds are tight.

    Vouched clients are left out: a large site with other data would give both signs.
    """
    trust = trust * ~facts.vouched
    merge = wide.coefficients(trust)
    if facts.round.clean is None:
        shown = np.minimum(trains(facts), _steady(facts))
        signs = [(_greed(facts, merge * facts.sizes, shown), limits.GREED)]
    else:
        signs = [
            (_greed(facts, wide.counts * trust, _record(facts)), limits.GREED),
            (_regret(facts, facts.round.clean, merge, tight.coefficients(trust)), limits.REGRET),
        ]
    step = max((sign - usual) / alarming for sign, (usual, alarming) in signs)
    return float(np.clip(recall(facts.peers.memory, "alert", 1)[0] + step, 0, limits.MAX_ALERT))


def credit(facts: Facts) -> Array:
    """From 0 to 1: whether a client pulls back, resembles its past and gains as others do."""
    gains = _keeps_up(facts, facts.merit.lately.t, limits.LEAST_T) if facts.merit else 1
    record = np.where(facts.habits.rounds > 0, _record(facts), 1)
    return np.asarray(np.minimum(record, np.maximum(gains, facts.vouched)))


def _greed(facts: Facts, influence: Array, shown: Array) -> float:
    """The share of the influence that clients hold beyond their number, with no training shown."""
    excess = shares(influence) - shares(1.0 * (influence > 0))
    return float(((1 - shown) * (facts.habits.rounds > 0)) @ excess.clip(0))


def _regret(facts: Facts, clean: "CleanSet", wide: Array, tight: Array) -> float:
    """The clean loss after the wide merge, relative to that after the tight one."""
    if np.allclose(wide, tight):
        return 0
    from fedwarden.tasks.validation_gain import mean_loss

    deltas, normalised = facts.round.deltas, facts.buffer_length.high > 0
    new, old = (mean_loss(clean, deltas.mix(c), batch_statistics=normalised) for c in (wide, tight))
    return float(np.nan_to_num(np.divide(new - old, abs(old)) if new != old else 0, nan=np.inf))


def _record(facts: Facts) -> Array:
    return np.asarray(
        np.minimum(_keeps_up(facts, facts.habits.pull, limits.LEAST_PULL), _steady(facts))
    )


def _steady(facts: Facts) -> Array:
    return _keeps_up(facts, facts.habits.likeness, limits.LEAST_LIKENESS)


def _keeps_up(facts: Facts, values: Array, least: float) -> Array:
    usual = facts.peers.middle(values)
    return ramp((usual - values) / max(usual, least), limits.SHORTFALL)
