"""A site's own explanation as a page: one small file, with no script and no other client."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import groupby
from string import Template

from fedwarden.verdicts import Reason
from fedwarden_operator import pictures
from fedwarden_operator.cells import Cell
from fedwarden_operator.evidence import ClassTable, Reading
from fedwarden_operator.explanation import Explanation
from fedwarden_operator.page import asset
from fedwarden_operator.story import Judged, Passage, verdict_heading
from fedwarden_operator.treatments import Treatment
from fedwarden_operator.wording import rounds_text


def letter(told: Explanation, passages: Iterable[Passage], classes: Sequence[str]) -> str:
    return Template(asset("letter.html")).substitute(
        style=asset("common.css"),
        client=escape(told.client_id),
        federation=escape(told.federation),
        standing="".join(_element("p", text) for text in (told.standing, *told.notes)),
        rounds="".join(_strip(told.cells())),
        passages="".join(f"<section>{''.join(_passage(p, classes))}</section>" for p in passages),
    )


def _element(tag: str, text: str, style: str = "") -> str:
    return f'<{tag} class="{style}">{escape(text)}</{tag}>'


def _strip(cells: dict[int, Cell]) -> Iterator[str]:
    """The site's row of the map."""
    if not cells:
        return
    yield _element("h2", rounds_text(min(cells), max(cells))) + '<div class="strip">'
    for treatment, group in groupby(cells, lambda number: cells[number].treatment):
        run = list(group)
        title = f"{rounds_text(run[0], run[-1])}: {treatment.label}"
        yield f'<span class="{treatment}" style="flex: {len(run)}" title="{title}"></span>'
    yield '</div><ul class="legend">'
    used = {cell.treatment for cell in cells.values()}
    for treatment in (each for each in Treatment if each in used):
        yield f"<li>{_element('span', '', f'swatch {treatment}')}{treatment.label}</li>"
    yield "</ul>"


def _passage(passage: Passage, classes: Sequence[str]) -> Iterator[str]:
    yield _element("p", passage.text, "lead")
    yield from _reasons(passage.reasons)
    if judged := passage.example:
        yield from _verdict(judged, classes)


def _verdict(judged: Judged, classes: Sequence[str]) -> Iterator[str]:
    yield _element("p", verdict_heading(judged), "note")
    yield from _reasons(judged.verdict.reasons)
    for warning in judged.warnings:
        yield _element("p", f"Of the whole round: {warning.message}")
    if picture := pictures.picture_of(judged.verdict):
        image = f'<img src="{pictures.picture_address(picture)}" alt="{pictures.TITLE}">'
        caption = _element("strong", pictures.TITLE) + _element("p", pictures.CAPTION, "note")
        yield f"<figure>{image}<figcaption>{caption}</figcaption></figure>"
    yield from map(_reading, judged.readings)
    for table in judged.class_tables:
        yield from _class_table(table, classes)


def _reasons(reasons: Sequence[Reason]) -> Iterator[str]:
    if reasons:
        items = (f"<li>{escape(r.message)} {_element('code', r.code)}</li>" for r in reasons)
        yield f'<ul class="reasons">{"".join(items)}</ul>'


def _reading(reading: Reading) -> str:
    gauge = reading.gauge
    head = _element("strong", gauge.title) + _element("span", "decided", "tag") * reading.decided
    head += _element("span", f"{reading.value:.3g}", "value")
    about = _element("p", f"{gauge.meaning} {gauge.limit} {reading.others_text}", "note")
    return f'<div class="reading{" decided" * reading.decided}"><p>{head}</p>{about}</div>'


def _class_table(table: ClassTable, classes: Sequence[str]) -> Iterator[str]:
    header, *rows = table.rows(classes)
    yield "<h3>By class</h3>" + _element("p", table.meaning, "note") + "<table>"
    for tag, row in (("th", header), *(("td", each) for each in rows)):
        yield f"<tr>{''.join(_element(tag, cell) for cell in row)}</tr>"
    yield "</table>"
