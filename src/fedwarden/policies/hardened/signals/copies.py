"""`copied`: a Sybil that repeats another client's update.

Copies share one weight, as in FoolsGold (Fung et al., 2020). The original is the one that resembles
its own client's earlier updates. Where that does not tell them apart, nobody is blamed.
"""

from fedwarden.measure.copies import Copies
from fedwarden.policies.hardened.scores import Scores
from fedwarden.tensors import Array

MAX_GAP = 0.01
NEARNESS = 16
"""Copies have a cosine within the first of 1, and are this many times nearer than neighbours."""
ORIGINAL = 0.5
"""The original's self-similarity is above this, and a copy's is below this share of that."""


def copy_gap(nearest: float) -> float:
    return min(MAX_GAP, nearest / NEARNESS)


def copied(copies: Copies, self_similarity: Array) -> Scores:
    own, best = self_similarity, copies.most(self_similarity)
    return Scores(
        1.0 * ((best > ORIGINAL) & (own < ORIGINAL * best)),
        lambda row: (
            "It is a copy of another client's update: its cosine with that client's recent ones "
            f"is {best[row]:.2f}, and with its own sender's {own[row]:.2f}."
        ),
        {"likeness": own},
    )
