"""`opposed`: the same kind of inputs as the other clients', and the opposite lesson.

That is what wrong labels are. Another source can oppose the others too, but on other inputs.

- Opposition is −median(cosine with each other peer + c). Updates that merely cancel, as all do near
  convergence, have a cosine of −c, and so no opposition. For k other peers of one size, c is 1/k.
- Novelty is the logarithm of the update's reconstruction error in the peers' principal subspace,
  over the median update's: the usual test of PCA for an outlier.

Both are averaged over the client's recent rounds. The signal costs weight and is never a strike.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.measure.meter import Geometry
from fedwarden.numerics.geometry import ratio
from fedwarden.policies.hardened.history import FADING
from fedwarden.policies.hardened.memory import recall_each
from fedwarden.policies.hardened.scores import ALMOST, Scores, ramp
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array

OPPOSITION = 0.1
"""The weight falls from an opposition of 0 to this. Skewed labels alone seldom give any."""
NOVELTY = (0.1, 0.3)
"""Wrong labels on the usual inputs stay near 0, or below. Other sources that oppose lie above."""


@dataclass(frozen=True)
class Dissent:
    """How each client differs from its peers."""

    opposition: Array
    novelty: Array
    suspect: Array
    """Whether its inputs are the usual ones, and its cosine with its peers is below −1 / 2k."""
    sums: Array
    """What to remember."""

    @classmethod
    def of(cls, geometry: Geometry, counts: Array, memories: Sequence[Memory]) -> "Dissent":
        sums, peers = recall_each(memories, "dissent", 3), geometry.peers
        if len(peers) > 2:
            cosines, unexplained = (
                geometry.layers.cosines.astype(float),
                geometry.layers.unexplained,
            )
            cosines[peers, np.arange(len(peers))] = np.nan
            opposition = -np.nanmedian(cosines + _cancelling(counts, peers), axis=1)
            novelty = unexplained - np.median(unexplained[peers])
            now = np.column_stack([opposition, novelty, np.ones(len(novelty))])
            sums = FADING * sums + (1 - FADING) * np.nan_to_num(now)
        # Opposition starts from 0, so that it takes some rounds. Novelty protects from the first.
        opposition, novelty = ratio(sums[:, :2], sums[:, 2:]).T
        suspect = (sums[:, 2] > 0) & (opposition > -0.5 / max(1, len(peers) - 1))
        return cls(sums[:, 0], novelty, suspect & (novelty <= NOVELTY[0]), sums)

    @property
    def other_source(self) -> Array:
        """From 0 to 1: how clearly a client's inputs differ from its peers'."""
        return ramp(self.novelty, NOVELTY)


def _cancelling(counts: Array, peers: Array) -> Array:
    """n x k: minus the cosine of independent vectors, once their weighted mean is subtracted.

    A large site balances all the others, so it must oppose them more.
    """
    parts = counts / counts[peers].sum()
    total = parts[peers] @ parts[peers]
    spreads = np.sqrt((1 - 2 * parts + total).clip(0))
    cosines = ratio(parts[:, None] + parts[peers] - total, np.outer(spreads, spreads[peers]))
    return np.asarray(cosines.clip(1 / (len(peers) - 1)))


def opposed(dissent: Dissent) -> Scores:
    return Scores(
        ALMOST * np.minimum(ramp(dissent.opposition, (0, OPPOSITION)), 1 - dissent.other_source),
        lambda row: (
            "Its inputs look like the other clients', but its recent updates teach the opposite "
            f"of theirs, as wrong labels do (an opposition of {dissent.opposition[row]:.2f})."
        ),
        {"opposition": dissent.opposition, "novelty": dissent.novelty},
        {"dissent": dissent.sums},
    )
