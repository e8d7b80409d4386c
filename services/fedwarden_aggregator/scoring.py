"""The rules of the sites' figures: who is asked to score a model, and what their claims come to."""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from fedwarden.verdicts import Standing
from fedwarden.wire.site_metrics import SiteMetrics, SiteReport

OUTVOTING_SITES = 3
"""The fewest sites whose median one of them cannot choose."""
TASK_PREFIX = "score-"
"""With the request id of the round that gave a model, it names the task of scoring that model."""


def combine(claims: Mapping[str, SiteReport], trusted: Collection[str], fewest: int) -> SiteMetrics:
    """Each metric's median over the trusted sites, if at least `fewest` of them have answered.

    Each site has one voice, since its number of examples is a claim too. A metric needs a finite
    value from most of them, so that a minority can neither invent one nor withhold it.
    """
    sites = {
        name: replace(claim, counted=name in trusted and claim.num_examples > 0)
        for name, claim in sorted(claims.items())
    }
    counted = [claim for claim in sites.values() if claim.counted]
    values = defaultdict(list)
    for claim in counted if len(counted) >= fewest else ():
        for metric, value in claim.metrics.items():
            if math.isfinite(value):
                values[metric].append(value)
    overall = {
        metric: median(found)
        for metric, found in sorted(values.items())
        if 2 * len(found) > len(counted)
    }
    return SiteMetrics(overall, sites)


def median(values: Collection[float]) -> float:
    """Finite for finite values, however large."""
    return statistics.median_low(values) / 2 + statistics.median_high(values) / 2


class Scoring:
    """The sites' evaluation of one round's model. Nobody is awaited before `observe`."""

    def __init__(
        self,
        number: int,
        request_id: str,
        asked: Iterable[str],
        answered: Iterable[str],
        deadline: float,
    ) -> None:
        self.number, self.task_id, self._deadline = number, TASK_PREFIX + request_id, deadline
        self.answered = set(answered)
        self.asked = {*asked, *self.answered}
        self._awaited: set[str] = set()

    def awaits(self, client_id: str) -> bool:
        return client_id in self._awaited

    def receive(self, client_id: str) -> None:
        self.answered.add(client_id)
        self._awaited.discard(client_id)

    def excuse(self, client_id: str) -> None:
        """It can no longer score. What it has said stands."""
        self.asked -= {client_id} - self.answered
        self._awaited.discard(client_id)

    def observe(self, standings: Mapping[str, Standing]) -> bool:
        """Learn standings, and return whether somebody new is awaited."""
        eligible = {name for name, standing in standings.items() if standing.eligible}
        fresh = (eligible & self.asked) - self.answered - self._awaited
        self._awaited -= standings.keys() - eligible
        self._awaited |= fresh
        return bool(fresh)

    def may_close(self, now: float) -> bool:
        return not self._awaited or now >= self._deadline

    def why_open(self, now: float) -> str:
        done = len(self.answered)
        return (
            f"{done} of {done + len(self._awaited)} sites have scored the model of round "
            f"{self.number}; the deadline is in {max(0, self._deadline - now):.0f} s."
        )
