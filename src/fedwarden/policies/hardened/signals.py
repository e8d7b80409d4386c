"""Each signal is a pure function from a round's facts to a doubt about each update.

A doubt runs from 0 to 1. Below 1 it costs weight alone; at 1 it is a charge.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from fedwarden.numerics.geometry import ratio
from fedwarden.policies.hardened import limits
from fedwarden.policies.hardened.facts import Facts
from fedwarden.policies.hardened.merit import Gain, Merit
from fedwarden.tensors import Array
from fedwarden.verdicts import Figures


@dataclass(frozen=True)
class Doubts:
    """One signal's answer."""

    values: Array
    explain: Callable[[int], str]
    """A sentence on the update in that row."""
    figures: Mapping[str, Array] = field(default_factory=dict)
    """What it adds to the evidence."""
    exhibits: Callable[[int], Figures] = lambda _: {}
    """What it adds for that row alone."""


def ramp(values: ArrayLike, ends: tuple[float, float]) -> Array:
    """0 at the first end and 1 at the second."""
    return np.asarray((np.asarray(values, float) - ends[0]) / (ends[1] - ends[0])).clip(0, 1)


def all_of(*doubts: Array) -> Array:
    return reduce(np.minimum, doubts)


def standard_errors(risk: float, degrees: int) -> float:
    """Student's upper quantile, by the first three terms of its Cornish-Fisher expansion."""
    z = -NormalDist().inv_cdf(risk)
    return z + (z**3 + z) / (4 * degrees) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * degrees**2)


def harmful(facts: Facts, merit: Merit, risk: float) -> Doubts:
    """It raises the clean loss, by more than the clean set's chance and by enough to matter.

    `risk` is the chance that the draw of the clean set alone makes an honest client's significant.
    """
    needed = standard_errors(risk, merit.degrees)

    def harm_and_doubt(gain: Gain) -> tuple[Array, Array]:
        middle = facts.peers.middle
        usual = middle(gain.mean) / merit.potency.clip(*limits.COVERED)
        harm = ratio(-gain.mean, np.maximum(usual, limits.LEAST_GAIN * middle(gain.spread)))
        shortfall = limits.EXPECTED_GAIN * max(0, middle(gain.t)) - gain.t
        significant = ramp(shortfall / needed, (limits.HARM_SIGNIFICANCE, 1))
        return harm, all_of(ramp(harm, limits.HARM), significant)

    (harm, now), (recent_harm, lately) = harm_and_doubt(merit.now), harm_and_doubt(merit.lately)
    return Doubts(
        np.max([limits.ONE_ROUND * now, lately * (merit.now.mean < 0), merit.broken], axis=0),
        lambda row: (
            f"It raises the loss on the clean set by {harm[row]:.2g} times what a typical update "
            f"gains (t = {merit.now.t[row]:.1f}), and its sender's recent updates by "
            f"{recent_harm[row]:.2g} times (t = {merit.lately.t[row]:.1f})."
        ),
        {"harm": harm, "recent_harm": recent_harm},
    )


def backwards(facts: Facts) -> Doubts:
    """It resists the model's move, and the less the further the model goes, as ascent does."""
    habits = facts.habits
    usual = max(facts.peers.middle(habits.pull), limits.LEAST_PULL)
    errors = -habits.score
    return Doubts(
        all_of(
            ramp(-habits.pull / usual, limits.PULL),
            ramp(errors, limits.PULL_SIGNIFICANCE),
            np.where(habits.heading < 0, 1, limits.ALONG_THE_MODEL),
        ),
        lambda row: (
            "Its updates push the model further wherever it moves, where training pulls it back "
            f"({errors[row]:.1f} standard errors over its recent rounds)."
        ),
    )


def opposed(facts: Facts) -> Doubts:
    """The mirror image of updates that agree and are not cancelling, with no sign of training."""
    votes, cosines = facts.peers.votes, facts.panel.cosines
    products = facts.round.deltas.dot_with_mix(ratio(votes, facts.lengths))
    with_all = ratio(products, facts.lengths)
    along = with_all - votes
    against = -ratio(along, np.sqrt(np.maximum(0, votes @ with_all - votes * (2 * along + votes))))
    agreement = facts.peers.median(np.median(cosines, axis=1)) if votes.any() else 0
    pushes = facts.round.counts * votes * products
    progress = ratio(pushes.sum(), np.abs(pushes).sum())
    return Doubts(
        all_of(
            ramp(against, limits.OPPOSITION),
            ramp(agreement, limits.AGREEMENT),
            ramp(progress, limits.PROGRESS),
            1 - trains(facts),
        ),
        lambda row: (
            f"It points against the other updates (cosine {-against[row]:.2f}), which agree with "
            "each other, and its sender's earlier rounds do not show that it trains."
        ),
        {"opposition": against},
    )


def lopsided(facts: Facts) -> Doubts:
    """Training has no preferred sign. A vector built from a spread, such as μ − γσ, has."""
    lean = np.abs(facts.lean)
    return Doubts(
        all_of(
            ramp(lean, limits.LEAN), ramp(lean - facts.peers.median(lean), limits.LEAN_OVER_TYPICAL)
        ),
        lambda row: (
            f"{(1 + lean[row]) / 2:.0%} of its values lie on one side of the others' median."
        ),
    )


def copied(facts: Facts) -> Doubts:
    """Of several copies, the original is the one that resembles its sender's last update."""
    own = facts.habits.likeness
    best = facts.copies.most(own)
    return Doubts(
        1.0 * ((best > limits.ORIGINAL_LIKENESS) & (own < limits.COPYIST_LIKENESS * best)),
        lambda row: (
            f"It is a copy of another client's update: its cosine with that client's last one "
            f"is {best[row]:.2f}, and with its own sender's {own[row]:.2f}."
        ),
    )


def outsized(facts: Facts) -> Doubts:
    """Far longer than its count explains, or than updates were before the model had learnt."""
    excess = ratio(facts.lengths, max(facts.peak, facts.length.now)) / facts.training
    doubts = ramp(excess, limits.GARBAGE)
    if facts.merit is not None:
        doubts = np.maximum(doubts, ramp(excess * facts.merit.potency.clip(0, 1), limits.BOOSTED))
    return Doubts(
        doubts, lambda row: f"It is {facts.sizes[row]:.3g} times as long as a typical update."
    )


def inert(facts: Facts, merit: Merit) -> Doubts:
    """Training moves the weights where the answers depend on them, and privacy noise is fresh."""
    return Doubts(
        all_of(
            ramp(merit.potency, limits.INERT_POTENCY),
            ramp(facts.sizes, limits.INERT_SIZE),
            ramp(facts.habits.likeness, limits.INERT_LIKENESS),
            1.0 * (facts.copies.count() > 1),
            1 - trains(facts),
        ),
        lambda row: (
            f"It is {facts.sizes[row]:.3g} times as long as a typical update, and repeats both "
            f"another client's and its sender's earlier ones, yet changes the model's answers "
            f"{merit.potency[row]:.0%} as much for its length."
        ),
    )


def unproven(facts: Facts, others: Array) -> Doubts:
    """A probationer must look ordinary, since harm hardly shows on a model that it cannot move.

    `others` is the greatest doubt from the other signals.
    """
    excess = np.maximum(facts.effects, facts.sizes) / facts.training
    failed = (others > 0) | (excess > limits.TRIAL_SIZE)
    if facts.merit is not None:
        failed |= facts.merit.lately.t < limits.TRIAL_GAIN
    return Doubts(
        1.0 * (failed & ~facts.round.active),
        lambda row: (
            "On probation an update must raise no doubt, do no harm and be of ordinary effect. "
            f"This one has a doubt of {others[row]:.2f} and {excess[row]:.2g} times that effect."
        ),
    )


def trains(facts: Facts) -> Array:
    """From 0 to 1: how clearly a client's record shows the pull of training."""
    return ramp(facts.habits.score, limits.TRAINS)
