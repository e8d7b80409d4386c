"""Medians over a round's clients. Every limit of the policy is relative to one."""

from dataclasses import dataclass

import numpy as np

from fedwarden.policies.hardened.memory import recall
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array

HISTORY = 9
"""Rounds over which a median is remembered. A minority is now and then a round's majority."""
GROWTH = 2.0
"""A bound rests on at most this many times the past median, whoever holds the round."""


@dataclass(frozen=True)
class RunningMedian:
    """A figure's median in this round, and the median of that over the last rounds."""

    now: float
    past: float
    history: Array
    """What to remember."""

    @property
    def low(self) -> float:
        """For bounds, which attackers would like to raise."""
        return min(self.now, GROWTH * self.past) if self.past > 0 else self.now

    @property
    def high(self) -> float:
        """For accusations, which attackers would like to turn on honest clients."""
        return max(self.now, self.past)


@dataclass(frozen=True)
class Peers:
    """A round's updates as voters on each median."""

    votes: Array
    """Probationers and updates that change nothing have none, and copies share one."""
    memory: Memory

    @property
    def single(self) -> Array:
        """The voters that are not one of several copies."""
        return np.asarray(self.votes == 1)

    def median(self, values: Array) -> float:
        """The lower weighted median."""
        order = np.argsort(values, kind="stable")
        totals = np.cumsum(self.votes[order] if self.votes.any() else np.ones(len(values)))
        return float(values[order[np.searchsorted(totals, totals[-1] * (0.5 - 1e-9))]])

    def middle(self, values: Array) -> float:
        """Halfway between the lower and the upper one, for a figure that attackers would lower."""
        return (self.median(values) - self.median(-values)) / 2

    def running(self, name: str, values: Array) -> RunningMedian:
        history = recall(self.memory, name)
        now = self.median(values)
        past = float(np.median(history)) if len(history) else now
        if not self.votes.any():
            return RunningMedian(past, past, history)
        return RunningMedian(now, past, np.append(history, now)[-HISTORY:])
