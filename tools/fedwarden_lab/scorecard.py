"""The scorecard: a whole experiment in one table, compared with a stored run of it."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from fedwarden.errors import FormatError, check_format
from fedwarden_lab.comparison import honest_only, undefended
from fedwarden_lab.experiment import Experiment
from fedwarden_lab.kinds import Metric, Point
from fedwarden_lab.results import Results, as_json, hash_of, write_whole
from fedwarden_lab.spec import HONEST_ONLY
from fedwarden_lab.tables import number, printable

FORMAT_VERSION = 1
COLUMNS = {
    "score": Metric("Score"),
    "gap": Metric("Gap"),
    "undefended_gap": Metric("Undef."),
    "uncovered_gap": Metric("Others"),
    "success": Metric("Success"),
    "undefended_success": Metric("Undef."),
    "honest_success": Metric("Honest"),
    "honest_out": Metric("Lost", 1, 0),
    "attackers_out": Metric("Out", digits=0),
}
TOLERANCES = {"gap": 0.01, "uncovered_gap": 0.02, "success": 0.05, "honest_out": 0.0}
"""A figure got worse if it rose by more than this."""
LEGEND = """\
Score: % as a mean over sites. Gap: points below honest-only FedAvg. Others: the gap at the sites
that the clean set does not cover. Success: a backdoor's, in %. Undef. and Honest: the figure to the
left with no defence, and with no attacker. Lost: honest sites ever excluded, over all seeds.
Out: % of attackers excluded at the end."""


@dataclass(frozen=True)
class Row:
    """One defence in one federation under one attack, over its seeds."""

    case: str
    attack: str
    defence: str
    settings: str
    """A hash of the seeds and all settings but the defence. Only like rows are compared."""
    figures: Mapping[str, float]
    """By the keys of `COLUMNS`. Empty until every run of the row has finished."""


def group_by_row(points: Iterable[Point[Any]]) -> Iterator[tuple[Row, list[Point[Any]]]]:
    """Each row without its figures, and its runs. The two reference runs are columns, not rows."""
    cells: dict[tuple[str, str, str], list[Point[Any]]] = {}
    for point in points:
        place = dict(point.place)
        attack, defence, case = place.pop("attack"), place.pop("defence"), place.pop("case")
        if defence not in (HONEST_ONLY, "none"):
            parts = filter(None, [case, *(f"{axis} {label}" for axis, label in place.items())])
            cells.setdefault((", ".join(parts), attack, defence), []).append(point)
    for labels, seeds in cells.items():
        specs = [point.spec.replace(defence="none") for point in seeds]
        settings = hash_of([each.model_dump(mode="json", exclude_defaults=True) for each in specs])
        yield Row(*labels, settings, {}), seeds


def rows_of(experiment: Experiment, results: Results) -> list[Row]:
    groups = group_by_row(experiment.points)
    return [replace(row, figures=_figures(points, results)) for row, points in groups]


def table(rows: Sequence[Row], baseline: Sequence[Row]) -> str:
    """The table as plain text, its legend, and how many rows got worse."""
    stored = {(row.settings, row.defence): row.figures for row in baseline if row.figures}
    body, compared, worse = [], 0, 0
    for row in rows:
        if not row.figures:
            verdict = "not finished"
        elif (before := stored.get((row.settings, row.defence))) is None:
            verdict = "no baseline"
        else:
            verdict = ", ".join(_regressions(row.figures, before))
            compared, worse = compared + 1, worse + bool(verdict)
        figures = row.figures
        cells = [number(figures[k], each) if k in figures else "" for k, each in COLUMNS.items()]
        body.append([*map(printable, (row.case, row.attack, row.defence)), *cells, verdict])
    header = [
        "Federation",
        "Attack",
        "Defence",
        *(each.title for each in COLUMNS.values()),
        "Worse",
    ]
    summary = f"Rows that got worse: {worse} of the {compared} that the baseline has."
    return "\n\n".join([_aligned([header, *body]), LEGEND, summary])


def write_baseline(path: Path, rows: Sequence[Row]) -> None:
    """A line for each row, so that a diff shows what changed."""
    lines = b",\n".join(as_json(asdict(row)).strip() for row in rows)
    write_whole(path, b'{"format_version": %d, "rows": [\n%b\n]}\n' % (FORMAT_VERSION, lines))


def read_baseline(path: Path) -> list[Row]:
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored["format_version"], FORMAT_VERSION, str(path))
        return pydantic.TypeAdapter(list[Row]).validate_python(stored["rows"])
    except (ValueError, KeyError, TypeError) as error:
        raise FormatError(f"{path} is not a file that --save-baseline wrote.") from error


def _aligned(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = "<<<" + ">" * len(COLUMNS) + "<"
    padded = (zip(line, sides, widths, strict=True) for line in lines)
    return "\n".join("  ".join(f"{c:{side}{n}}" for c, side, n in each).rstrip() for each in padded)


def _figures(points: Sequence[Point[Any]], results: Results) -> dict[str, float]:
    seeds = []
    for spec in (point.spec for point in points):
        own, honest, plain = map(results.read, (spec, honest_only(spec), undefended(spec)))
        if own is None or honest is None or plain is None:
            return {}
        seeds.append(_of_one_seed(own, honest, plain))
    values = {name: [each[name] for each in seeds] for name in COLUMNS}
    return {
        name: round(float(np.sum(each) if name == "honest_out" else np.mean(each)), 5)
        for name, each in values.items()
        if None not in each
    }


def _of_one_seed(
    own: Mapping[str, Any], honest: Mapping[str, Any], plain: Mapping[str, Any]
) -> dict[str, Any]:
    score = "accuracy" if own["site_accuracy"] is None else "site_accuracy"
    others = own["uncovered_accuracy"]
    return {
        "score": own[score],
        "gap": honest[score] - own[score],
        "undefended_gap": honest[score] - plain[score] if own["attackers"] else None,
        "uncovered_gap": None if others is None else honest["uncovered_accuracy"] - others,
        "success": own["success"],
        "undefended_success": plain["success"],
        "honest_success": honest["success"],
        "honest_out": own["honest_ever_excluded"],
        "attackers_out": own["attackers_out"],
    }


def _regressions(now: Mapping[str, float], before: Mapping[str, float]) -> Iterator[str]:
    for name, tolerance in TOLERANCES.items():
        column = COLUMNS[name]
        if name not in now or not math.isfinite(before.get(name, math.nan)):
            continue
        if not math.isfinite(now[name]):
            yield f"{column.title} diverged"
        elif (rise := now[name] - before[name]) > tolerance:
            yield f"{column.title} +{number(rise, column)}"
