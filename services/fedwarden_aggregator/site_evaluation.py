"""Federated evaluation: which sites are asked to score a model, and how their reports combine."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from fedwarden.verdicts import Standing
from fedwarden.wire.site_metrics import SiteMetrics, SiteReport

MIN_SITES_FOR_MEDIAN = 3
"""With fewer sites, one of them can choose the median."""
TASK_PREFIX = "score-"
"""With the request id of the round that gave a model, it names the task of scoring that model."""


def aggregate_reports(
    reports: Mapping[str, SiteReport], trusted: Collection[str], minimum: int
) -> SiteMetrics:
    """Each metric's median over the trusted sites, if at least `minimum` of them have answered.

    Sites count equally, since their numbers of examples are self-reported. A metric needs a finite
    value from most of them, so that a minority can neither invent one nor withhold it. Sites
    with too few rows for it are left out of that majority, if `minimum` others have a value.
    """
    sites = {
        name: replace(report, counted=name in trusted and report.num_examples > 0)
        for name, report in sorted(reports.items())
    }
    counted = [report for report in sites.values() if report.counted]
    values = defaultdict(list)
    for report in counted if len(counted) >= minimum else ():
        for metric, value in report.metrics.items():
            if math.isfinite(value):
                values[metric].append(value)
    withheld = Counter(name for each in counted for name in {*each.withheld} - {*each.metrics})
    overall = {
        metric: median(found)
        for metric, found in sorted(values.items())
        if 2 * len(found) > len(counted) - withheld[metric] * (len(found) >= minimum)
    }
    return SiteMetrics(overall, sites)


def median(values: Collection[float]) -> float:
    """Finite for finite values, however large."""
    return statistics.median_low(values) / 2 + statistics.median_high(values) / 2


class EvaluationRound:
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

    def withdraw(self, client_id: str) -> None:
        """Stop waiting for a site that can no longer evaluate. A report that it sent stays."""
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
