"""From strikes to exclusion, by a sequential test, and from there to probation and back."""

from dataclasses import dataclass, replace

from fedwarden.policies.hardened.memory import recall, stored
from fedwarden.stores.records import ClientRecord

HONEST_STRIKE_RATE = 0.05
"""The test assumes that no honest update has a greater chance of a strike, whatever came before."""
BAD_STRIKE_RATE = 0.6
"""The rate that the test detects soonest. An attacker is not struck in every round."""
TRIALS = 6
"""Passed trials in a row that readmit a client."""


def wealth_after(wealth: float, number: int, struck: bool) -> float:
    """Wₙ = (Wₙ₋₁ + 1/(n(n + 1))) · (q/p if struck, else (1 − q)/(1 − p)).

    It bets that from some round on the client is struck at the rate q, not at most p. The stakes
    add up to 1, so by Ville's inequality an honest client's W ever reaches 1/α with a chance of
    at most α. A fresh stake in each round keeps a long clean record from sheltering an attack.
    """
    p, q = HONEST_STRIKE_RATE, BAD_STRIKE_RATE
    return (wealth + 1 / (number * (number + 1))) * (q / p if struck else (1 - q) / (1 - p))


@dataclass(frozen=True)
class ExclusionTest:
    """An excluded client is tried at zero weight, in every round while it passes.

    After a failed trial it waits as long again as it has been out.
    """

    risk: float
    """α, the chance that the test ever excludes an honest client."""
    discount: float
    first_wait: int
    longest_wait: int

    def step(self, record: ClientRecord, good: bool, round_number: int) -> ClientRecord:
        """The record after one more judged update."""
        wealth, number, passed, recent = recall(record.memory, "record", 4)
        counters = record.counters.observe(good, self.discount)
        since = record.excluded_from
        if since is None or since > round_number:
            wealth, number = wealth_after(wealth, int(number) + 1, not good), number + 1
            since = round_number + 1 if wealth >= 1 / self.risk and not good else None
        elif (passed := (passed + 1) * good) >= TRIALS:
            # Its past still counts against it, so that a relapse is excluded sooner.
            since, wealth, passed = None, 1, 0
        memory = stored({"record": [wealth, number, passed, self.discount * recent + (not good)]})
        record = replace(record, counters=counters, memory={**record.memory, **memory})
        if since is None:
            return replace(record, excluded_from=None, probation_from=None)
        if good:
            return record
        wait = min(max(self.first_wait, round_number + 1 - since), self.longest_wait)
        return replace(record, excluded_from=since, probation_from=round_number + 1 + wait)


def recent_strikes(record: ClientRecord) -> float:
    """The discounted count of its strikes."""
    return float(recall(record.memory, "record", 4)[3])
