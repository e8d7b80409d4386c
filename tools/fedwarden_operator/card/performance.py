"""The sections on how well the model does, and on whether joining paid."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element

from fedwarden.data import positive_class
from fedwarden.wire.site_metrics import Estimate, FinalEvaluation, SiteReport
from fedwarden_operator.card.facts import CardFacts
from fedwarden_operator.card.markup import Content, element, note, paragraph, table
from fedwarden_operator.card.scores import Scores, of_final, of_report, site_scores
from fedwarden_operator.formatting import count

_MOST_COLUMNS = 6
_METRICS = {
    "auc": ("AUC", "how often a case scores above a non-case; 0.5 is chance, and 1 is perfect"),
    "concordance": ("Concordance", "how often the earlier of two events had the higher risk"),
    "r2": ("R²", "the share of the variance that is explained; below 0, the mean does better"),
    "dice": ("Dice", "the overlap of predicted and true regions, from 0 to 1"),
    "sensitivity": ("Sensitivity", "the share of the positive class that is found"),
    "specificity": ("Specificity", "the share of the other class that is recognised"),
    "accuracy": ("Accuracy", "the share of right predictions"),
    "macro_f1": ("Macro F1", "the mean over the classes of F1, which joins precision and recall"),
    "mae": ("MAE", "the mean absolute error, of the label as the model sees it"),
    "rmse": ("RMSE", "the root mean squared error, of the label as the model sees it"),
    "loss": ("Loss", "what training minimises; lower is better"),
}


def withheld(text: str = "withheld") -> Element:
    return element("span", text, style="withheld")


def performance(facts: CardFacts) -> Iterator[Element]:
    scored: list[tuple[Content, Scores]] = [*site_scores(facts).items()]
    if test := facts.summary.evaluation:
        scores = of_report(SiteReport(test.num_examples, test.metrics), facts.min_cases)
        scored.append((element("em", "The server's test set"), scores))
    if not scored:
        yield paragraph("Nobody has scored this model on held-out rows.")
        return
    yield paragraph(
        "Each site scored the model on rows that it kept out of training. Under a figure stands "
        "its 95% confidence interval, where one is known. The sites report their own figures, "
        "which the server cannot check."
    )
    if facts.chosen_by:
        yield paragraph("Held-out rows also chose this round, so its figures are optimistic.")
    names = _columns([scores for _, scores in scored])
    rows = [[who, *_cells(scores, names)] for who, scores in scored]
    yield table(["Site", "Rows", *map(_title, names)], rows, "figures")
    meanings = [f"{_title(name)}: {_METRICS[name][1]}." for name in names if name in _METRICS]
    if positive := positive_class(facts.classes):
        meanings.append(f"The positive class is “{positive}”.")
    yield note(" ".join(meanings))


def benefit(facts: CardFacts) -> Iterator[Element]:
    compared = {name: each for name, each in facts.finals.items() if each.gain_metric}
    compared = {name: each for name, each in compared.items() if name not in facts.privacy}
    if not compared:
        yield paragraph(f"No site has sent a comparison. {why_no_finals(facts)}")
        return
    yield paragraph(
        "Each site compared three models on the same held-out rows: one trained on its rows "
        "alone, the shared one, and the shared one adapted to the site by further training. "
        "A gain above 0 is an improvement, whichever way the metric runs. It is clear only if its "
        "95% interval excludes 0."
    )
    yield from of_another_round(facts)
    rows = [[name, *_comparison(each, facts.min_cases)] for name, each in compared.items()]
    header = ["Site", "Metric", "Alone", "Shared", "Adapted", "Gain of shared over alone"]
    yield table([*header, "Gain of adapted over shared"], rows, "figures")
    if silent := len(facts.standings.keys() - compared.keys()):
        yield note(f"{count(silent, 'site')} sent no comparison.")


def benefit_summary(finals: Mapping[str, FinalEvaluation], min_cases: int) -> str:
    outcomes = Counter(
        _outcome(each.shared_gain)
        for each in finals.values()
        if each.shared_gain and of_final(each, min_cases).shows(each.gain_metric)
    )
    if not outcomes:
        return "Not known"
    parts = [f"{outcome} at {count(sites, 'site')}" for outcome, sites in sorted(outcomes.items())]
    return f"Beside a site's own model, the last round's shared one is {', '.join(parts)}"


def why_no_finals(facts: CardFacts) -> str:
    if not facts.finished:
        return "Sites send this once training has finished."
    if facts.privacy.keys() >= facts.standings.keys():
        return "Sites with a privacy budget keep it to themselves."
    return "It needs the built-in trainer, and enough held-out rows at a site."


def of_another_round(facts: CardFacts) -> Iterator[Element]:
    if facts.last_round != facts.summary.round:
        text = (
            f"This section is about the model of the last round, {facts.last_round}, since sites "
            f"study only that one so closely. The card's model is of round {facts.summary.round}."
        )
        yield element("p", text, style="caution")


def _columns(scored: Sequence[Scores]) -> list[str]:
    """The known metrics first. Sites choose the names, so the rest go by how many have them."""
    uses = Counter(name for each in scored for name in each.figures)
    known = [name for name in _METRICS if any(name in {*s.figures, *s.withheld} for s in scored)]
    others = sorted(uses.keys() - _METRICS.keys(), key=lambda name: (-uses[name], name))
    return [*known, *others][: max(_MOST_COLUMNS, len(known) + 2)]


def _title(metric: str) -> str:
    return _METRICS[metric][0] if metric in _METRICS else metric


def _cells(scores: Scores, names: Sequence[str]) -> list[Content]:
    if scores.rows is None:
        return [withheld("withheld: too few held-out rows")]
    figures = (
        withheld() if n in scores.withheld else _figure(scores.figures.get(n)) for n in names
    )
    return [f"{scores.rows:,}", *figures]


def _comparison(final: FinalEvaluation, min_cases: int) -> list[Content]:
    metric = final.gain_metric
    if not of_final(final, min_cases).shows(metric):
        return [withheld("withheld: too few cases")]
    models = (_figure(each.get(metric)) for each in (final.local, final.shared, final.adapted))
    return [_title(metric), *models, _gain(final.shared_gain), _gain(final.adapted_gain)]


def _gain(gain: Estimate | None) -> Content:
    if gain is None:
        return "–"
    outcome = _outcome(gain)
    style = {"clearly better": "better", "clearly worse": "worse"}.get(outcome, "")
    return element("div", _figure(gain, "+"), element("small", outcome, style=style))


def _outcome(gain: Estimate) -> str:
    if gain.low > 0:
        return "clearly better"
    return "clearly worse" if gain.high < 0 else "not clearly different"


def _figure(estimate: Estimate | None, sign: str = "") -> Content:
    if estimate is None or not math.isfinite(estimate.value):
        return "–"
    shown = element("div", _number(estimate.value, sign))
    if math.isfinite(estimate.low) and math.isfinite(estimate.high):
        ends = f"{_number(estimate.low, sign)} to {_number(estimate.high, sign)}"
        shown.append(element("small", ends))
    return shown


def _number(value: float, sign: str) -> str:
    sign = sign if round(value, 3) else ""
    digits = "z.3f" if abs(value) < 100 else ",.0f" if abs(value) < 1e6 else ".3g"
    return format(value, sign + digits).replace("-", "−")
