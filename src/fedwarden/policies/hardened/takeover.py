"""Whether a coalition steers the model while the majority gets nowhere.

A client's count cannot be checked, and a forged update can pass for another source's. What gives
a coalition away is its effect: several heavy clients push one way, and the median client's loss
stops falling. Large honest sites take the others along, and their updates shrink as the model comes
to fit them. The test uses no clean set.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedwarden.measure.meter import Geometry
from fedwarden.numerics.geometry import ratio, shares
from fedwarden.policies.hardened.history import FADING, History
from fedwarden.policies.hardened.medians import Peers
from fedwarden.policies.hardened.memory import recall
from fedwarden.tensors import Array
from fedwarden.verdicts import Reason

MARGIN = 0.1
"""The alarm sounds when √coherence exceeds the median client's progress by this much. It ends when
√coherence is under half of this: progress is then no evidence, since the alarm allows it."""


def coherence(influence: Array, geometry: Geometry) -> float:
    """Σ eᵢeⱼ cos(uᵢ, uⱼ) over pairs of clients, where e is a share of the merge beyond 1/n.

    It is 0 for one large site, and at most 0 for large sites that pull different ways.
    """
    excess = (shares(influence) - shares(influence > 0)).clip(0)
    cosines = geometry.layers.cosines.astype(float)
    cosines[geometry.peers, np.arange(len(geometry.peers))] = 0
    drawn = ratio(np.count_nonzero(geometry.votes == 1), len(geometry.peers))
    return float(excess @ cosines @ excess[geometry.peers] * drawn)


@dataclass(frozen=True)
class Takeover:
    """The state of the alarm."""

    averages: Array
    """Over recent rounds: the coherence, its square, and the median client's progress."""
    alarm: bool

    @classmethod
    def of(cls, influence: Array, geometry: Geometry, history: History, peers: Peers) -> "Takeover":
        """`influence` is each update's weight times its norm, under the usual bounds."""
        averages, (alarm,) = np.split(recall(peers.memory, "takeover", 4), [3])
        known = Peers(peers.votes * history.move.any(axis=1), peers.memory)
        if not known.votes.any():
            return cls(averages, bool(alarm))
        now = coherence(influence, geometry)
        figures = np.nan_to_num([now, now**2, known.middle(history.progress)])
        mean, square, progress = averages = FADING * averages + (1 - FADING) * figures
        # In a model of few dimensions, honest updates line up by chance for a few rounds.
        error = np.sqrt(max(0, square - mean**2) * (1 - FADING) / (1 + FADING))
        push = np.sqrt(max(0, mean - error))
        return cls(averages, bool(push > MARGIN / 2 and (alarm or push > MARGIN + progress)))

    def warnings(self) -> Iterator[Reason]:
        """A coalition that steers the model can make honest clients look bad."""
        if self.alarm:
            yield Reason(
                "takeover",
                "Clients with large updates or counts push the model one way, and the median "
                "client's loss had stopped falling. Until they stop, no update counts for more "
                "than the median one, and only malformed updates count toward an exclusion.",
            )

    @property
    def memory(self) -> Array:
        return np.append(self.averages, self.alarm)
