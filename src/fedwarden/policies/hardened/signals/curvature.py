"""`backwards`: gradient ascent, found by the curvature of a client's updates.

A loss curves upward, so a client that descends it resists any move of the model: its updates u
satisfy the secant condition ⟨ū − u, w − w̄⟩ > 0 of quasi-Newton methods, on any data. A client
that ascends has the opposite sign. FLDetector (Zhang et al., 2022) rests on the same relation.
"""

from collections.abc import Sequence

import numpy as np

from fedwarden.numerics.geometry import ratio
from fedwarden.policies.hardened.history import FADING, History
from fedwarden.policies.hardened.medians import Peers
from fedwarden.policies.hardened.memory import recall_each
from fedwarden.policies.hardened.scores import ALMOST, Scores
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array

STANDARD_ERRORS = 2.0
"""A strike takes five negative rounds, which outlasts the plateau at the start of training."""
LEAST_CURVATURE = 0.06
"""A strike also takes half of the median client's curvature, for which this stands in noise."""
STEADY = (0.92, 0.98)
ACROSS = 0.3
"""Where a client's cosine with its past rises over that range, a change across that direction comes
to count only this much. A saddle bends honest updates the wrong way there."""


def curvature(history: History, share: Array) -> Array:
    """⟨d, Δw − aΔu/2⟩ / (‖d‖‖Δw‖), where Δu = ū − u and Δw = w − w̄.

    The client's own batch noise is in Δw with its share a of the merge, and the second term takes
    that out. d is Δu, shrunk across a steady client's own direction.
    """
    change, own, move = history.past - history.updates, history.past + history.updates, history.move
    along = own * ratio((change * own).sum(axis=1), np.square(own).sum(axis=1))[:, None]
    across = np.interp(history.self_similarity, STEADY, (1, ACROSS))
    telling = along + across[:, None] * (change - along)
    norms = np.linalg.norm(telling, axis=1) * np.linalg.norm(move, axis=1)
    return ratio((telling * (move - share / 2 * change)).sum(axis=1), norms).clip(-1, 1)


def backwards(
    history: History, peers: Peers, other_source: Array, memories: Sequence[Memory]
) -> Scores:
    """Another source stays on the plateau for longer, so it takes one more standard error."""
    now = curvature(history, recall_each(memories, "share", 1))
    # A sketch's own noise keeps a few tiny terms from looking significant.
    terms = np.stack([now, now**2 + 1 / history.move.shape[1], history.move.any(axis=1)], axis=1)
    sums = FADING ** np.array([1, 2, 1]) * recall_each(memories, "pull", 3) + terms
    mean, errors = ratio(sums[:, 0], sums[:, 2]), sums[:, 0] / np.sqrt(sums[:, 1])
    heading = history.progress + FADING * recall_each(memories, "heading", 1)[:, 0]
    size = -2 * mean / max(peers.middle(mean), LEAST_CURVATURE)
    ascends = (size >= 1) & (errors <= -STANDARD_ERRORS - other_source)
    # A client that goes the model's way may be leaving a plateau with it. That is no strike, and
    # costs weight only if the median client has left it and this one has the same kind of inputs.
    along = ALMOST * (peers.middle(mean) > LEAST_CURVATURE) * (1 - other_source)
    values = ascends * np.where(heading < 0, 1, along)
    return Scores(
        values,
        lambda row: (
            "Its updates push the model further wherever it moves, as gradient ascent does "
            f"({-errors[row]:.1f} standard errors over its recent rounds). Training pulls it back."
        ),
        {"pull": errors},
        {"pull": sums, "heading": heading},
    )
