"""95% confidence intervals of a model's metrics, and of the difference between two models'.

A share of rows gets Wilson's score interval (1927). Any other figure gets the percentile interval
of a bootstrap over the rows (Efron and Tibshirani, 1993), which is paired across models.
"""

import math
from collections import defaultdict
from statistics import NormalDist

import numpy as np

from fedwarden.tasks.evaluator import Outcomes
from fedwarden.tensors import Array
from fedwarden.wire.site_metrics import Estimate

_Z = NormalDist().inv_cdf(0.975)
_MOST_RESAMPLES, _FEWEST_RESAMPLES = 1000, 200
_RESAMPLED_VALUES = 4_000_000


class Bootstrap:
    """One model's metrics on resamples of its rows, which are the same for every model."""

    def __init__(self, outcomes: Outcomes) -> None:
        self._outcomes, self._values = outcomes, outcomes.metrics()
        rows, rng = len(outcomes.losses), np.random.default_rng(0)
        count = _RESAMPLED_VALUES // outcomes.summaries.size
        count = max(_FEWEST_RESAMPLES, min(_MOST_RESAMPLES, count))
        self._draws: dict[str, Array] = defaultdict(lambda: np.full(count, np.nan))
        for draw in range(count):
            resample = outcomes.take(rng.integers(rows, size=rows))
            if resample.objective.counted_rows(resample.targets):
                for name, value in resample.metrics().items():
                    self._draws[name][draw] = value

    def estimates(self) -> dict[str, Estimate]:
        found = {name: _percentiles(v, self._draws[name]) for name, v in self._values.items()}
        if classes := self._outcomes.objective.classes:
            counts = np.bincount(self._outcomes.targets, minlength=classes)
            rows = {"accuracy": counts.sum(), "specificity": counts[0], "sensitivity": counts[1]}
            if "auc" in found and found["auc"].low == found["auc"].high:
                # Every resample is separated too. An AUC varies no more than a share of the
                # smaller class does (Birnbaum and Klose, 1957).
                rows["auc"] = counts[counts > 0].min()
            found |= {n: wilson(found[n].value, int(rows[n])) for n in rows.keys() & found.keys()}
        return found

    def gain_over(self, other: "Bootstrap", metric: str, *, lower_is_better: bool) -> Estimate:
        """By how much this model is the better one."""
        sign = -1 if lower_is_better else 1
        gain = self._values.get(metric, math.nan) - other._values.get(metric, math.nan)
        with np.errstate(invalid="ignore"):
            return _percentiles(sign * gain, sign * (self._draws[metric] - other._draws[metric]))


def wilson(share: float, rows: int) -> Estimate:
    """(p + z²/2n ± z √(p(1 − p)/n + z²/4n²)) / (1 + z²/n)."""
    ratio = _Z**2 / rows
    centre = share + ratio / 2
    radius = math.sqrt(ratio * share * (1 - share) + ratio**2 / 4)
    low, high = ((centre + sign * radius) / (1 + ratio) for sign in (-1, 1))
    return Estimate(share, max(0.0, min(low, share)), min(1.0, max(high, share)))


def _percentiles(value: float, draws: Array) -> Estimate:
    """A resample may lack a class, and so the figure. If a tenth do, there is no interval."""
    defined = draws[np.isfinite(draws)]
    if len(defined) < 0.9 * len(draws):
        return Estimate(value, math.nan, math.nan)
    low, high = np.quantile(defined, [0.025, 0.975])
    return Estimate(value, float(low), float(high))
