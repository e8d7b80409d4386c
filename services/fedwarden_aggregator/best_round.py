"""Choosing the best round by a metric, and knowing when to stop. No disk or clock."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedwarden.wire.progress import Best, Summary
from fedwarden.wire.site_metrics import Metrics, SiteMetrics
from fedwarden_aggregator.site_evaluation import MIN_SITES_FOR_MEDIAN, median


@dataclass(frozen=True)
class BestRoundSelector:
    """Compares rounds' models by one metric, whose name may be in any case."""

    metric: str
    lower: bool
    source: str | None = None
    """"detector" or "sites". Without one, the detector if it has the metric."""
    patience: int | None = None

    def choose(self, rounds: Sequence[Summary]) -> Best:
        """The best round. A later round must be strictly better than the best before it."""
        for source in [self.source] if self.source else ["detector", "sites"]:
            best = None
            for each in rounds:
                if self._name_in(each.figures(source)) and (
                    best is None or self._gain(best, each, source) * (-1 if self.lower else 1) > 0
                ):
                    best = each
            if best is not None:
                return Best(self._name_in(best.figures(source)), source, best)
        return Best(self.metric)

    def should_stop(self, best: Best, finished: int) -> bool:
        """Whether `patience` rounds have passed without a better model."""
        if self.patience is None or best.summary is None:
            return False
        return finished - best.summary.round >= self.patience

    def _gain(self, old: Summary, new: Summary, source: str) -> float:
        """Sites differ more than late rounds do, so each site is compared with itself.

        A liar could otherwise move the median from one honest site to the next, and so pick
        the round. Here it cannot overturn a change on which the other sites agree.
        """
        if source == "sites" and old.held_out and new.held_out:
            before, after = self._by_site(old.held_out), self._by_site(new.held_out)
            changes = [after[name] / 2 - before[name] / 2 for name in before.keys() & after.keys()]
            if changes and len(changes) >= min(MIN_SITES_FOR_MEDIAN, len(before), len(after)):
                return median(changes)
        return self._value(new.figures(source)) - self._value(old.figures(source))

    def _by_site(self, figures: SiteMetrics) -> dict[str, float]:
        return {
            name: value
            for name, report in figures.sites.items()
            if report.counted and math.isfinite(value := self._value(report.metrics))
        }

    def _value(self, metrics: Metrics) -> float:
        return metrics.get(self._name_in(metrics), math.nan)

    def _name_in(self, metrics: Metrics) -> str:
        """The metric as these figures spell it, or "" if they lack it."""
        alike = (name for name in metrics if name.casefold() == self.metric.casefold())
        return self.metric if self.metric in metrics else min(alike, default="")
