"""A model's metrics and the sites' reports, as lines, tables and curves."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from fedwarden.data import positive_class
from fedwarden.wire.progress import Best, Phase, Status, Summary
from fedwarden.wire.site_metrics import COUNT, Metrics, SiteMetrics, SiteReport

_MOST_COLUMNS = 12
_MOST_SITES = 100
_WITHHELD = "withheld"
_TITLES = {"held_out": "Held-out data at the sites", "training": "Training at the sites"}
_OWNERS = {"detector": "the detector's", "sites": "the sites'"}
_OF_A_POSITIVE_CLASS = {"f1", "npv", "ppv", "precision", "recall", "sensitivity", "specificity"}


@dataclass(frozen=True)
class SiteTable:
    """A row for each site, and a last one for the overall figures."""

    title: str
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class MetricCurve:
    """One metric of one source, by the aggregator's round."""

    source: str
    metric: str
    overall: dict[int, float]
    sites: dict[str, dict[int, float]]


def positive_note(metrics: Iterable[str], classes: Sequence[str]) -> str:
    """What follows these metrics, if any of them depends on which class is the positive one."""
    positive = positive_class(classes)
    depends = _OF_A_POSITIVE_CLASS.intersection(map(str.casefold, metrics))
    return f" (positive class: {positive})" if positive and depends else ""


def listed(metrics: Metrics, classes: Sequence[str] = ()) -> str:
    figures = ", ".join(f"{name} {_number(value)}" for name, value in sorted(metrics.items()))
    return figures + positive_note(metrics, classes)


def best_text(best: Best, history: Sequence[Summary], classes: Sequence[str] = ()) -> str:
    """Which round is the best, or why none is."""
    if best.summary:
        value = _number(best.summary.figures(best.source)[best.metric])
        value += positive_note([best.metric], classes)
        return f"Round {best.summary.round}, by {_OWNERS[best.source]} {best.metric} of {value}"
    offers = [
        f"{owner} metrics are {', '.join(sorted(names))}"
        for source, owner in _OWNERS.items()
        if (names := {name for each in history[-2:] for name in each.figures(source)})
    ]
    there = "; ".join(offers) or (
        "it needs a test set at the detector, or held-out data at three sites or a quorum"
    )
    latest = [
        report for each in history[-2:] if each.held_out for report in each.held_out.sites.values()
    ]
    kept_back = {name.casefold() for report in latest for name in report.withheld}
    if kept_back & {best.metric.casefold(), COUNT}:
        there += "; sites withhold it where it rests on fewer rows than their min_rows"
    return f"No kept round has an overall figure for {best.metric!r}: {there}"


def best_problem(status: Status) -> str:
    """That `best_metric` chooses nothing, once a round has had the time to be scored."""
    scored = status.finished_rounds > 1 or status.phase is Phase.FINISHED
    if not status.best or status.best.summary or not scored:
        return ""
    return (
        f"{best_text(status.best, status.history)}. Until aggregator.best_metric names a metric "
        "that is reported, no best model is kept and training does not stop early."
    )


def site_table(
    kind: str, number: int, figures: SiteMetrics, classes: Sequence[str] = ()
) -> SiteTable:
    """Sites choose the names, so the columns are the overall metrics and the commonest others."""
    common = Counter(
        name
        for each in figures.sites.values()
        for name in {*each.metrics, *each.withheld} - {COUNT}
    )
    ranked = sorted(common, key=lambda name: (name not in figures.overall, -common[name], name))
    names = sorted(ranked[:_MOST_COLUMNS])

    def cells(metrics: Metrics, withheld: Collection[str] = ()) -> list[str]:
        absent = {name: _WITHHELD if name in withheld else "-" for name in names}
        return [_number(metrics[name]) if name in metrics else absent[name] for name in names]

    def row(site: str, report: SiteReport) -> list[str]:
        if COUNT in report.withheld:
            return [site, _WITHHELD, *cells({}, names), "too few rows"]
        examples, note = f"{report.num_examples:,}", "" if report.counted else "not counted"
        return [site, examples, *cells(report.metrics, report.withheld), note]

    rows = [row(*each) for each in [*figures.sites.items()][:_MOST_SITES]]
    if (more := len(figures.sites) - len(rows)) > 0:
        rows.append([f"{more:,} more", *[""] * (len(names) + 2)])
    rows.append(["Median", "", *cells(figures.overall), "" if figures.overall else "too few sites"])
    title = f"{_TITLES[kind]}, round {number}{positive_note(names, classes)}"
    return SiteTable(title, ["Site", "Examples", *names, ""], rows)


def site_tables(status: Status, classes: Sequence[str] = ()) -> Iterator[SiteTable]:
    """The latest evaluation and training, and the best round's evaluation if that is another."""
    shown = [(kind, *found) for kind, found in status.latest_site_metrics().items()]
    best = status.best.summary if status.best else None
    if best and best.held_out and ("held_out", best.round) not in [each[:2] for each in shown]:
        shown.insert(0, ("held_out", best.round, best.held_out))
    return (site_table(*each, classes) for each in shown if each[2].sites)


def curves(history: Sequence[Summary]) -> list[MetricCurve]:
    """Every metric that has an overall figure. Values that are not finite are left out."""
    found: dict[tuple[str, str], MetricCurve] = {}
    for summary in history:
        sources = {
            "sites": summary.held_out,
            "detector": SiteMetrics(summary.figures("detector")),
            "training": summary.training,
        }
        for source, figures in sources.items():
            for metric, value in figures.overall.items() if figures else ():
                empty = MetricCurve(source, metric, {}, defaultdict(dict))
                curve = found.setdefault((source, metric), empty)
                curve.overall[summary.round] = value
                for name, report in figures.sites.items() if figures else ():
                    if report.counted and math.isfinite(report.metrics.get(metric, math.nan)):
                        curve.sites[name][summary.round] = report.metrics[metric]
    return list(found.values())


def _number(value: float) -> str:
    if not math.isfinite(value):
        return str(value)
    return f"{value:.3f}" if 0.1 <= abs(value) < 1e4 or not value else f"{value:.3g}"
