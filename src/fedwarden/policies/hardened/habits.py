"""Each update beside the same client's earlier ones: does it answer the model as training does?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.numerics.geometry import ratio
from fedwarden.policies.hardened import limits
from fedwarden.policies.hardened.notes import as_stored, recall_each
from fedwarden.policies.hardened.sketches import WIDTH, Sketches
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array


@dataclass(frozen=True)
class Habits:
    """Each field has one entry an update."""

    pull: Array
    """The recent mean of `pull_of`."""
    score: Array
    """The recent pulls' sum over its standard error: about N(0, 1) if they are chance, and at
    most √k after k of them."""
    heading: Array
    """The recent mean cosine between its updates and the model's move."""
    likeness: Array
    """The cosine with the mean of its recent updates, or 0."""
    rounds: Array
    """How many pulls count, after fading."""
    notes: dict[str, Array]
    """What to remember."""

    @classmethod
    def of(cls, sketches: Sketches, memories: Sequence[Memory]) -> "Habits":
        updates, model = as_stored(sketches.updates), as_stored(sketches.model)
        past, share = recall_each(memories, "anchor", WIDTH), recall_each(memories, "share", 1)
        known = np.array([["anchor" in memory] for memory in memories])
        move = (model - recall_each(memories, "anchor_model", WIDTH)) * known
        pull, seen = pull_of(past, updates, move, share), move.any(axis=1)
        terms = np.stack([pull, pull**2 + 1 / WIDTH, seen], axis=1)
        fading = limits.PULL_FADING ** np.array([1, 2, 1])
        sums = fading * recall_each(memories, "pull", 3) + terms
        pulls, squares, rounds = sums.T
        heading = _cosines(past + updates, move)
        heading += limits.PULL_FADING * recall_each(memories, "heading", 1)[:, 0]
        return cls(
            pull=ratio(pulls, rounds),
            score=pulls / np.sqrt(squares),
            heading=ratio(heading, rounds),
            likeness=_cosines(past, updates),
            rounds=rounds,
            notes={
                "anchor": updates + limits.ANCHOR_FADING * (past - updates) * known,
                "anchor_model": model - limits.ANCHOR_FADING * move,
                "pull": sums,
                "heading": heading,
            },
        )


def pull_of(past: Array, updates: Array, move: Array, share: Array) -> Array:
    """⟨d, Δw − aΔu/2⟩ / (‖d‖‖Δw‖), where Δu is the past mean update minus this one.

    Δw is the model's move from the mean of the models on which those were trained. Descent pulls
    back when the model moves, and ascent pushes on. The client's own batch noise is in Δw with
    its share a of the merge, and the second term takes that out. d is Δu, but where a client keeps
    one direction the part across it is shrunk: along it the loss curves up, even at a saddle.
    """
    change, own = past - updates, past + updates
    along = own * ratio((change * own).sum(axis=1), np.square(own).sum(axis=1))[:, None]
    across = np.interp(_cosines(past, updates), limits.STEADY, (1, limits.ACROSS))
    telling = along + across[:, None] * (change - along)
    lengths = np.linalg.norm(telling, axis=1) * np.linalg.norm(move, axis=1)
    return ratio((telling * (move - share / 2 * change)).sum(axis=1), lengths).clip(-1, 1)


def _cosines(left: Array, right: Array) -> Array:
    lengths = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
    return ratio((left * right).sum(axis=1), lengths)
