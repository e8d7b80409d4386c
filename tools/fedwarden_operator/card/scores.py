"""A model's figures on one set of rows, without those that rest on too few cases."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fedwarden.wire.site_metrics import COUNT, Estimate, FinalEvaluation, Metrics, SiteReport
from fedwarden_operator.card.facts import CardFacts
from fedwarden_operator.card.intervals import auc_interval, wilson

_OF_ALL_ROWS = {"accuracy", "loss", "mae", "rmse", "r2"}
"""Any other figure may rest on the rows of one class."""


@dataclass(frozen=True)
class Scores:
    """`rows` is None where everything is withheld."""

    rows: int | None
    class_counts: tuple[int, ...] = ()
    figures: Mapping[str, Estimate] = field(default_factory=dict)
    withheld: Collection[str] = ()
    rare_class: bool = False
    """Whether a class is known to have too few rows."""

    def shows(self, metric: str) -> bool:
        return self.rows is not None and (metric in _OF_ALL_ROWS or not self.rare_class)


def site_scores(facts: CardFacts) -> dict[str, Scores]:
    """Of the card's own model. A site's detailed evaluation is only of the last round's."""
    held_out = facts.summary.held_out.sites if facts.summary.held_out else {}
    found = {}
    for name in facts.standings:
        final = facts.finals.get(name)
        if final and final.round == facts.summary.round:
            found[name] = of_final(final, facts.min_cases)
        elif report := held_out.get(name):
            same = final and final.num_examples == report.num_examples
            found[name] = of_report(
                report, facts.min_cases, final.class_counts if final and same else ()
            )
    return found


def of_final(final: FinalEvaluation, min_cases: int) -> Scores:
    values = {name: each.value for name, each in final.shared.items()}
    counts = final.class_counts or _implied_counts(final.num_examples, values)
    return _censored(final.num_examples, counts, final.shared, final.withheld, min_cases)


def of_report(report: SiteReport, min_cases: int, class_counts: Sequence[int] = ()) -> Scores:
    rows = report.num_examples
    counts = tuple(class_counts) or _implied_counts(rows, report.metrics)
    figures = {name: _estimate(name, x, rows, counts) for name, x in report.metrics.items()}
    return _censored(rows, counts, figures, report.withheld, min_cases)


def _censored(
    rows: int,
    counts: tuple[int, ...],
    figures: Mapping[str, Estimate],
    withheld: Collection[str],
    min_cases: int,
) -> Scores:
    if COUNT in withheld or rows < min_cases:
        return Scores(None)
    # Of two classes, an empty one tells the class of every row.
    rare = any(each < min_cases and (each or len(counts) == 2) for each in counts)
    if not counts and "accuracy" in figures:
        rare = rows < 2 * min_cases or ("sensitivity" in figures) != ("specificity" in figures)
    hidden = {name for name in figures if rare and name not in _OF_ALL_ROWS}
    shown = {k: v for k, v in figures.items() if k not in hidden and math.isfinite(v.value)}
    # One small count would follow from the others and the total, so all of them go.
    return Scores(rows, () if rare else counts, shown, {*withheld, *hidden}, rare)


def _implied_counts(rows: int, metrics: Metrics) -> tuple[int, ...]:
    """The sizes of two classes, since accuracy = (P · sensitivity + N · specificity) / (P + N)."""
    accuracy, of_positives, of_negatives = (
        metrics.get(name, math.nan) for name in ("accuracy", "sensitivity", "specificity")
    )
    if abs(of_positives - of_negatives) > 1e-9:
        positives = rows * (accuracy - of_negatives) / (of_positives - of_negatives)
        if 0 <= positives <= rows and abs(positives - round(positives)) < 0.01:
            return rows - round(positives), round(positives)
    return ()


def _estimate(name: str, value: float, rows: int, counts: tuple[int, ...]) -> Estimate:
    two = len(counts) == 2 and all(counts)
    cases = {"accuracy": rows} if counts else {}
    cases |= {"specificity": counts[0], "sensitivity": counts[1]} if two else {}
    if 0 <= value <= 1 and cases.get(name):
        return wilson(value, cases[name])
    if 0 <= value <= 1 and name == "auc" and two:
        return auc_interval(value, *counts)
    return Estimate(value, math.nan, math.nan)
