"""One client's explanation as a small HTML file, without scripts or other clients' ids."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import groupby
from string import Template

from fedwarden.verdicts import Reason
from fedwarden_operator.client_history import Paragraph, VerdictEvent, verdict_heading
from fedwarden_operator.evidence import ClassTable, Measurement
from fedwarden_operator.explanation import Explanation
from fedwarden_operator.outcomes import Outcome
from fedwarden_operator.page import asset
from fedwarden_operator.trigger_evidence import TITLE, TriggerEvidence, picture_url


def render_client_page(
    explanation: Explanation, paragraphs: Iterable[Paragraph], classes: Sequence[str]
) -> str:
    return Template(asset("client_page.html")).substitute(
        style=asset("common.css"),
        client=escape(explanation.client_id),
        federation=escape(explanation.federation),
        standing="".join(
            _element("p", text) for text in (explanation.standing, *explanation.notes)
        ),
        rounds="".join(_strip(explanation)),
        paragraphs="".join(
            f"<section>{''.join(_paragraph(p, classes))}</section>" for p in paragraphs
        ),
    )


def _element(tag: str, text: str, style: str = "") -> str:
    return f'<{tag} class="{style}">{escape(text)}</{tag}>'


def _strip(explanation: Explanation) -> Iterator[str]:
    """The site's row of the map."""
    cells, rounds_text = explanation.cells(), explanation.rounds_text
    if not cells:
        return
    yield _element("h2", rounds_text(min(cells), max(cells))) + '<div class="strip">'
    for outcome, group in groupby(cells, lambda number: cells[number].outcome):
        run = list(group)
        title = f"{rounds_text(run[0], run[-1])}: {outcome.label}"
        yield f'<span class="{outcome}" style="flex: {len(run)}" title="{title}"></span>'
    yield '</div><ul class="legend">'
    used = {cell.outcome for cell in cells.values()}
    for outcome in (each for each in Outcome if each in used):
        yield f"<li>{_element('span', '', f'swatch {outcome}')}{outcome.label}</li>"
    yield "</ul>"


def _paragraph(paragraph: Paragraph, classes: Sequence[str]) -> Iterator[str]:
    yield _element("p", paragraph.text, "lead")
    yield from _reasons(paragraph.reasons)
    if event := paragraph.example:
        yield from _verdict(event, classes)


def _verdict(event: VerdictEvent, classes: Sequence[str]) -> Iterator[str]:
    yield _element("p", verdict_heading(event), "note")
    yield from _reasons(event.verdict.reasons)
    for warning in event.warnings:
        yield _element("p", f"Of the whole round: {warning.message}")
    if trigger := TriggerEvidence.of(event.verdict):
        picture = trigger.picture
        image = f'<img src="{picture_url(picture)}" alt="{TITLE}">' if picture else ""
        caption = _element("strong", TITLE) + _element("p", trigger.caption, "note")
        yield f"<figure>{image}<figcaption>{caption}</figcaption></figure>"
    yield from map(_measurement, event.measurements)
    for table in event.class_tables:
        yield from _class_table(table, classes)


def _reasons(reasons: Sequence[Reason]) -> Iterator[str]:
    if reasons:
        items = (f"<li>{escape(r.message)} {_element('code', r.code)}</li>" for r in reasons)
        yield f'<ul class="reasons">{"".join(items)}</ul>'


def _measurement(measurement: Measurement) -> str:
    field = measurement.field
    head = (
        _element("strong", field.title) + _element("span", "decisive", "tag") * measurement.decided
    )
    head += _element("span", f"{measurement.value:z.3g}", "value")
    about = _element("p", f"{field.meaning} {field.limit} {measurement.others_text}", "note")
    return f'<div class="measurement{" decided" * measurement.decided}"><p>{head}</p>{about}</div>'


def _class_table(table: ClassTable, classes: Sequence[str]) -> Iterator[str]:
    header, *rows = table.rows(classes)
    yield "<h3>By class</h3>" + _element("p", table.meaning, "note") + "<table>"
    for tag, row in (("th", header), *(("td", each) for each in rows)):
        yield f"<tr>{''.join(_element(tag, cell) for cell in row)}</tr>"
    yield "</table>"
