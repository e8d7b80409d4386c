"""Whether joining paid: the shared, the local and the adapted model on a site's held-out rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fedwarden.tasks.disclosure import withheld_metrics
from fedwarden.tasks.evaluator import Outcomes
from fedwarden.tasks.intervals import Bootstrap
from fedwarden.tasks.reliability import calibration_bins
from fedwarden.wire.site_metrics import (
    CALIBRATION,
    CLASS_COUNTS,
    COUNT,
    MAX_CLASSES,
    Estimate,
    FinalEvaluation,
)

_HEADLINES = {"auc": False, "concordance": False, "dice": False, "rmse": True, "loss": True}
"""The metrics that may measure a gain, the preferred first, and whether lower is better."""
_ROWS_FOR_A_VERDICT = 10
"""A bootstrap of fewer rows gives intervals that are far too narrow."""


@dataclass(frozen=True)
class Comparison:
    whole: FinalEvaluation
    """With every figure, for the site itself."""
    released: FinalEvaluation
    """Without those that rest on fewer than `min_rows`."""


def compare(
    header: FinalEvaluation, shared: Outcomes, local: Outcomes | None, adapted: Outcomes | None
) -> Comparison:
    """Fill in the figures. `header` gives the round and `min_rows`."""
    models = {"shared": shared, "local": local, "adapted": adapted}
    scored = {name: outcomes for name, outcomes in models.items() if outcomes}
    draws = {name: Bootstrap(outcomes) for name, outcomes in scored.items()}
    figures = {name: each.estimates() for name, each in draws.items()}
    unsure = withheld_metrics(shared, figures["shared"], _ROWS_FOR_A_VERDICT)
    metric = next((name for name in _HEADLINES if name in figures["shared"].keys() - unsure), "")

    def gain(model: str, over: str) -> Estimate | None:
        if not metric or not {model, over} <= draws.keys():
            return None
        return draws[model].gain_over(draws[over], metric, lower_is_better=_HEADLINES[metric])

    whole = replace(
        header,
        num_examples=len(shared.losses),
        shared=figures["shared"],
        local=figures.get("local", {}),
        adapted=figures.get("adapted", {}),
        gain_metric=metric,
        shared_gain=gain("shared", "local"),
        adapted_gain=gain("adapted", "shared"),
    )
    if classes := shared.objective.classes:
        counts = np.bincount(shared.targets, minlength=classes).tolist()
        bins = calibration_bins(shared.summaries, shared.targets, header.min_rows)
        whole = replace(whole, class_counts=tuple(counts), calibration=bins)
    if shared.objective.counted_rows(shared.targets) < header.min_rows:
        return Comparison(whole, replace(header, withheld=(COUNT,)))
    withheld = set().union(
        *(withheld_metrics(scored[name], figures[name], header.min_rows) for name in scored)
    )
    if classes and header.min_rows > max(1, shared.objective.rarest_group(shared.targets)):
        withheld |= {CLASS_COUNTS, CALIBRATION}  # The bins add up to the counts.
    return Comparison(whole, _without(whole, withheld))


def _without(whole: FinalEvaluation, withheld: set[str]) -> FinalEvaluation:
    def rest(figures: Mapping[str, Estimate]) -> dict[str, Estimate]:
        return {name: each for name, each in figures.items() if name not in withheld}

    no_gains = whole.gain_metric in withheld
    no_counts = CLASS_COUNTS in withheld or len(whole.class_counts) > MAX_CLASSES
    return replace(
        whole,
        class_counts=() if no_counts else whole.class_counts,
        calibration=() if CALIBRATION in withheld else whole.calibration,
        shared=rest(whole.shared),
        local=rest(whole.local),
        adapted=rest(whole.adapted),
        shared_gain=None if no_gains else whole.shared_gain,
        adapted_gain=None if no_gains else whole.adapted_gain,
        withheld=tuple(sorted(withheld)),
    )


def describe(comparison: Comparison) -> list[str]:
    """A table of the figures, and what they show."""
    whole = comparison.whole
    models = {"Shared": whole.shared, "Trained here alone": whole.local, "Adapted": whole.adapted}
    columns = [["", *sorted(whole.shared)]]
    for title, figures in models.items():
        cells = (_interval(figures[name]) if name in figures else "-" for name in columns[0][1:])
        columns += [[title, *cells]] if figures else []
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    lines = [f"Held-out rows at this site: {whole.num_examples:,}. With 95% confidence intervals:"]
    lines += [f"  {'   '.join(row)}".rstrip() for row in zip(*padded, strict=True)]
    if whole.shared_gain:
        pair = "The shared model", "one trained here alone"
        lines.append(_verdict(*pair, whole.gain_metric, whole.shared_gain))
    if whole.adapted_gain:
        pair = "The adapted model", "the shared one"
        lines.append(_verdict(*pair, whole.gain_metric, whole.adapted_gain))
    if not whole.gain_metric:
        lines.append("These rows are too few to tell which model is better.")
    if withheld := comparison.released.withheld:
        what = "all figures" if COUNT in withheld else ", ".join(withheld)
        lines.append(f"Withheld from the aggregator, as min_rows is {whole.min_rows}: {what}.")
    return lines


def _verdict(model: str, other: str, metric: str, gain: Estimate) -> str:
    if math.isnan(gain.low):
        return f"{model} cannot be compared with {other}: one of them has no finite {metric}."
    size = f"its gain in {metric} is {_interval(gain)}"
    if gain.low <= 0 <= gain.high:
        return f"{model} and {other} differ by no more than chance could explain: {size}."
    return (
        f"{model} is {'better' if gain.low > 0 else 'worse'} than {other}, beyond chance: {size}."
    )


def _interval(figure: Estimate) -> str:
    value, low, high = (
        f"{each:.3f}" if 0.01 <= abs(each) < 1e4 or not each else f"{each:.2g}"
        for each in (figure.value, figure.low, figure.high)
    )
    return value if math.isnan(figure.low) else f"{value} ({low} to {high})"
