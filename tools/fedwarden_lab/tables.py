"""Arranging results into tables whose cells hold one value a seed."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedwarden_lab.experiment import Experiment
from fedwarden_lab.kinds import Metric, Point
from fedwarden_lab.results import Results

Figures = Mapping[str, Any]


@dataclass(frozen=True)
class Run:
    point: Point[Any]
    figures: Figures | None
    """None until it has finished."""


@dataclass(frozen=True)
class Sheet:
    """The runs that share every label but their row and column."""

    title: str
    cells: Mapping[tuple[str, str], Sequence[Run]]

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(row for row, _ in self.cells))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for _, column in self.cells))

    def values(self, row: str, column: str, metric: str) -> list[Any]:
        runs = self.cells.get((row, column), ())
        found = (run.figures.get(metric) for run in runs if run.figures is not None)
        return [value for value in found if value is not None]


def collect(experiment: Experiment, results: Results) -> list[Run]:
    """Every run of the experiment. Its gaps are taken from the reference on the same seed."""
    runs = []
    for point in experiment.points:
        figures = results.read(point.spec)
        if figures and point.reference and (reference := results.read(point.reference)):
            for group in ("", "site_", "covered_", "uncovered_"):
                if figures.get(score := f"{group}accuracy") is not None:
                    figures[f"{group}gap"] = reference[score] - figures[score]
        runs.append(Run(point, figures))
    return runs


def arrange(experiment: Experiment, runs: Sequence[Run]) -> list[Sheet]:
    sheets: dict[str, dict[tuple[str, str], list[Run]]] = {}
    for run in runs:
        place = dict(run.point.place)
        row = " / ".join(place.pop(axis) for axis in experiment.rows)
        column = place.pop(experiment.columns, "")
        labels = [place.pop("case", ""), *(f"{axis} {label}" for axis, label in place.items())]
        cells = sheets.setdefault(", ".join(filter(None, labels)), {})
        cells.setdefault((row, column), []).append(run)
    return [Sheet(title, cells) for title, cells in sheets.items()]


def tables(experiment: Experiment, sheet: Sheet, names: Sequence[str]) -> Iterator[str]:
    """Markdown for the named metrics: a table for each that applies, or one with a column each."""
    corner, metrics = " / ".join(experiment.rows), experiment.kind.metrics
    if experiment.columns == "metric":
        body = [
            [row, *(_cell(sheet, row, "", name, metrics[name]) for name in names)]
            for row in sheet.rows
        ]
        yield _markdown([corner, *(metrics[name].title for name in names)], body)
        return
    for name in names:
        if name != names[0] and not any(sheet.values(*cell, name) for cell in sheet.cells):
            continue
        metric, header = metrics[name], [corner, *sheet.columns]
        body = [
            [row, *(_cell(sheet, row, column, name, metric) for column in sheet.columns)]
            for row in sheet.rows
        ]
        if experiment.columns == "attack" and len(sheet.columns) > 1:
            header.append("worst case")
            body = [[*line, _worst(sheet, line[0], name, metric)] for line in body]
        yield f"{metric.title}:\n\n{_markdown(header, body)}"


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def escape(text: str) -> str:
    """A label as plain text in Markdown and on a terminal."""
    return re.sub(r"[\\|<>*`\[\]&]|(?<!\w)_", r"\\\g<0>", printable(text))


def _cell(sheet: Sheet, row: str, column: str, name: str, metric: Metric) -> str:
    values = sheet.values(row, column, name)
    if not values:
        return "–"
    text = number(float(np.mean(values)), metric)
    if len(values) > 1 and np.isfinite(values).all():
        text += f" ± {number(float(np.std(values, ddof=1)), metric)}"
    planned = len(sheet.cells[row, column])
    return text if len(values) == planned else f"{text} ({len(values)} of {planned})"


def _worst(sheet: Sheet, row: str, name: str, metric: Metric) -> str:
    """The worst of a row's means. It waits for the whole row, since any cell may be the worst."""
    runs = [run for (at, _), cell in sheet.cells.items() if at == row for run in cell]
    found = [values for column in sheet.columns if (values := sheet.values(row, column, name))]
    if not found or any(run.figures is None for run in runs):
        return "–"
    means = [float(np.mean(values)) for values in found]
    return number(min(means) if metric.higher_is_better else max(means), metric)


def number(value: float, metric: Metric) -> str:
    if not math.isfinite(value):
        return "diverged"
    value *= metric.scale
    return f"{value:z.{metric.digits}f}" if abs(value) < 1e4 else f"{value:.0e}"


def _markdown(header: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    lines = [[escape(cell) for cell in line] for line in (header, *body)]
    widths = [max(4, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)
