"""The section on calibration: reliability diagrams, drawn as SVG."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from fedwarden.data import positive_class
from fedwarden.wire.site_metrics import CALIBRATION, CalibrationBin, FinalEvaluation
from fedwarden.wording import some_of
from fedwarden_operator.card.facts import CardFacts
from fedwarden_operator.card.intervals import wilson
from fedwarden_operator.card.markup import element, note, paragraph
from fedwarden_operator.card.performance import of_another_round, why_no_finals
from fedwarden_operator.card.scores import of_final

_POOLED_BINS = 10
_LEFT, _TOP, _SIDE = 42, 8, 150


def calibration(facts: CardFacts) -> Iterator[Element]:
    sent = {k: v for k, v in facts.finals.items() if v.calibration or CALIBRATION in v.withheld}
    shown = {k: v.calibration for k, v in sent.items() if _may_show(v, facts.min_cases)}
    if not sent:
        why = why_no_finals(facts)
        if facts.labels and not facts.classes:
            why = "It is measured only for a model that predicts a class."
        yield paragraph(f"No site has sent its calibration. {why}")
    if shown:
        positive = positive_class(facts.classes)
        what = f"the class “{positive}”" if positive else "the predicted class"
        yield paragraph(
            f"Can the model's probabilities be taken at their word? Each dot is a group of rows "
            f"that got a similar probability of {what}, and shows the share of them that truly "
            "are of it, with its 95% interval. A calibrated model's dots lie on the diagonal."
        )
        yield from of_another_round(facts)
        plots = [_plot(name, bins) for name, bins in shown.items()]
        if len(shown) > 1:
            everyone = pooled(each for bins in shown.values() for each in bins)
            plots.insert(0, _plot("These sites together", everyone, "pooled"))
        yield element("div", *plots, style="plots")
    if hidden := sorted(sent.keys() - shown.keys()):
        yield note(f"Withheld for too few cases: {some_of(hidden, 50)}.")


def pooled(bins: Iterable[CalibrationBin]) -> list[CalibrationBin]:
    """The sites' bins, joined where their mean probability lies in the same tenth."""
    groups: dict[int, list[CalibrationBin]] = defaultdict(list)
    for each in bins:
        groups[min(int(each.predicted * _POOLED_BINS), _POOLED_BINS - 1)].append(each)
    joined = []
    for _, group in sorted(groups.items()):
        rows = sum(each.num_examples for each in group)
        predicted = sum(each.num_examples * each.predicted for each in group) / rows
        observed = sum(each.num_examples * each.observed for each in group) / rows
        joined.append(CalibrationBin(rows, predicted, observed))
    return joined


def _may_show(final: FinalEvaluation, min_cases: int) -> bool:
    """The bins add up to the class counts, so they are withheld whenever those are."""
    sound = all(
        each.num_examples >= min_cases and 0 <= each.predicted <= 1 and 0 <= each.observed <= 1
        for each in final.calibration
    )
    return bool(final.calibration) and sound and of_final(final, min_cases).shows(CALIBRATION)


def _plot(title: str, bins: Sequence[CalibrationBin], style: str = "") -> Element:
    parts = [*_axes(), _line(0, 0, 1, 1, "diagonal")]
    for each in bins:
        interval = wilson(each.observed, each.num_examples)
        parts.append(_line(each.predicted, interval.low, each.predicted, interval.high, "interval"))
    for each in bins:
        about = f"{each.observed:.0%} of {each.num_examples:,} rows; predicted {each.predicted:.0%}"
        x, y = _x(each.predicted), _y(each.observed)
        parts.append(element("circle", element("title", about), cx=x, cy=y, r=3))
    label = f"Calibration: {title}"
    drawing = element("svg", *parts, viewBox="0 0 210 194", role="img", aria_label=label)
    rows = element("small", f"{sum(each.num_examples for each in bins):,} rows")
    return element("figure", element("figcaption", title, rows), drawing, style=style)


def _axes() -> Iterator[Element]:
    for tick in (0, 0.25, 0.5, 0.75, 1):
        yield _line(tick, 0, tick, 1, "grid")
        yield _line(0, tick, 1, tick, "grid")
    for tick in (0, 0.5, 1):
        yield element("text", f"{tick:.0%}", x=_x(tick), y=_y(0) + 14, text_anchor="middle")
        yield element("text", f"{tick:.0%}", x=_LEFT - 5, y=_y(tick) + 3, text_anchor="end")
    yield element("text", "Predicted", x=_x(0.5), y=_y(0) + 29, text_anchor="middle")
    turned = f"translate(10 {_y(0.5)}) rotate(-90)"
    yield element("text", "Observed", transform=turned, text_anchor="middle")


def _line(x1: float, y1: float, x2: float, y2: float, style: str) -> Element:
    return element("line", x1=_x(x1), y1=_y(y1), x2=_x(x2), y2=_y(y2), style=style)


def _x(share: float) -> float:
    return round(_LEFT + _SIDE * share, 1)


def _y(share: float) -> float:
    return round(_TOP + _SIDE * (1 - share), 1)
