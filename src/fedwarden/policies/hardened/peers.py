"""What is typical of the federation. Every threshold of the policy is relative to it."""

from dataclasses import dataclass

import numpy as np

from fedwarden.policies.hardened.notes import Notes
from fedwarden.tensors import Array

_ROUNDS = 9
_GROWTH = 2.0


@dataclass(frozen=True)
class Typical:
    """A figure's median in this round, and the median of that over the last rounds.

    A minority of attackers is now and then the majority of one round, and then `now` is theirs.
    """

    now: float
    past: float

    @property
    def low(self) -> float:
        """For bounds, which attackers would like to raise."""
        return min(self.now, _GROWTH * self.past) if self.past > 0 else self.now

    @property
    def high(self) -> float:
        """For accusations, which attackers would like to turn on honest clients."""
        return max(self.now, self.past)


@dataclass(frozen=True)
class Peers:
    """A round's updates as voters on what is typical."""

    votes: Array
    """Probationers and updates that change nothing have none, and copies share one."""
    notes: Notes

    def median(self, values: Array) -> float:
        """The lower weighted median."""
        order = np.argsort(values, kind="stable")
        totals = np.cumsum(self.votes[order])
        return float(values[order[np.searchsorted(totals, totals[-1] * (0.5 - 1e-9))]])

    def typical(self, name: str, values: Array) -> Typical:
        """Measure a figure, and remember it for later rounds. Call it once a round."""
        history = self.notes.recall(name)
        past = float(np.median(history)) if len(history) else None
        if not self.votes.any():
            alone = float(np.median(values)) if past is None else past
            return Typical(alone, alone)
        now = self.median(values)
        self.notes.keep(name, np.append(history, now)[-_ROUNDS:])
        return Typical(now, now if past is None else past)
