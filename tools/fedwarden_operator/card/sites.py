"""The section on who took part."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from fedwarden.wire.site_metrics import CLASS_COUNTS
from fedwarden_operator.card.facts import CardFacts
from fedwarden_operator.card.markup import Content, bullets, element, note, table
from fedwarden_operator.card.performance import withheld
from fedwarden_operator.card.scores import Scores, site_scores

_MOST_CLASSES = 12


def sites(facts: CardFacts) -> Iterator[Element]:
    reviews, scores = facts.reviews, site_scores(facts)
    total = sum(reviews.weights.values()) or 1
    rows = [
        [
            name,
            _rows(facts.training_rows.get(name), facts.min_cases),
            _held_out(scores.get(name), facts.classes),
            f"{reviews.merged[name]} of {reviews.judged[name]}",
            f"{reviews.weights.get(name, 0) / total:.1%}",
            standing.value,
        ]
        for name, standing in facts.standings.items()
    ]
    header = ["Site", "Training rows", "Held-out rows", "Updates used", "Weight", "Standing now"]
    yield table(header, rows, "figures")
    yield note(
        "In each round a site trains the model on its rows and sends the result, its update. Its "
        "weight is its mean share in the average of the updates. The counts are the sites' own."
    )
    if findings := [
        f"{name} {finding.message}"
        for name, cohort in facts.cohorts.items()
        for finding in cohort.findings
    ]:
        yield element("h3", "Differences between the sites, found before training")
        yield bullets(findings)
    if corrected := [
        f"{name} {message}"
        for name, cohort in facts.cohorts.items()
        for message in cohort.corrected
    ]:
        yield element("h3", "Differences that a site has since corrected")
        yield bullets(corrected)
        yield note("Any round before a correction was trained on the site's earlier table.")
    if facts.cohorts and not (findings or corrected):
        yield note(
            "Before training, the sites' statistics were compared for other units, other codes "
            "and an inverted label. Nothing was found."
        )


def _rows(rows: int | None, min_cases: int) -> Content:
    if rows is None:
        return "–"
    return f"{rows:,}" if rows >= min_cases else withheld()


def _held_out(scores: Scores | None, classes: Sequence[str]) -> Content:
    if scores is None:
        return "–"
    if scores.rows is None:
        return withheld()
    cell = element("div", f"{scores.rows:,}")
    if 0 < len(classes) == len(scores.class_counts) <= _MOST_CLASSES:
        counts = zip(classes, scores.class_counts, strict=True)
        cell.append(element("small", ", ".join(f"{k}: {n:,}" for k, n in counts), style="wraps"))
    elif scores.rare_class or CLASS_COUNTS in scores.withheld:
        cell.append(element("small", withheld("classes withheld")))
    return cell
