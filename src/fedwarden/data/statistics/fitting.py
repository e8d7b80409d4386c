"""The schema that follows from the summaries of one table, or of several sites' tables.

Each site has one voice, whatever size it claims. Types go by majority and scales by medians, so
that among three or more sites no single one can move them beyond the others' range.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fedwarden.data.labels import class_names
from fedwarden.data.positive import evident_positive, unsure_of_positive, with_positive
from fedwarden.data.schema import (
    LOSSES,
    CategoryColumn,
    Column,
    NumberColumn,
    TableSchema,
    TargetKind,
)
from fedwarden.data.statistics.plan import TablePlan
from fedwarden.data.statistics.summary import ColumnSummary, Moments, TableSummary
from fedwarden.data.texts import commonest_spellings, folded, listed, sorted_categories
from fedwarden.errors import InputError

_Vote = TypeVar("_Vote", bound=Hashable)
_Reports = Mapping[str, ColumnSummary]
"""One column's summaries, by site."""

_MAX_RATIO = 1000
"""Between the scales of two sites, where no third can say which is right."""
_LIMIT = 10.0
"""In scales from the centre: where an input is clipped if no two sites vouch for its scale."""


def schema_from(
    plan: TablePlan, summaries: Mapping[str, TableSummary], *, scaled: bool = True
) -> TableSchema:
    """An input of which no summary tells anything is left out.

    A column of categories is `complete` only if no summary can have withheld one.
    """
    kind = plan.kind or _majority(
        {site: each.kind for site, each in summaries.items()},
        f"the task of {listed(plan.labels)}",
        f"Set the loss: one of {', '.join(LOSSES.values())}.",
    )
    tables = {site: each.columns for site, each in summaries.items()}

    def reports(name: str) -> _Reports:
        return {site: columns[name] for site, columns in tables.items()}

    inputs = []
    for name in plan.inputs:
        filled = {s: each for s, each in reports(name).items() if each.gaps < summaries[s].rows}
        if column := _input(name, reports(name), filled or reports(name), plan, scaled):
            inputs.append(column)
    if plan.inputs and not inputs:
        raise InputError("No input has enough rows with a value, or with one of its categories.")
    order = plan.labels
    if kind == "survival":
        firsts = Counter(each.labels[0].name for each in summaries.values())
        order = tuple(sorted(order, key=lambda name: -firsts[name]))
    labels = _labels(kind, {name: reports(name) for name in order}, plan, scaled)
    complete = all(each.min_rows == 1 for each in summaries.values())

    def finished(column: Column, complete: bool) -> Column:
        column = replace(column, missing=plan.missing.get(column.name, ()))
        return replace(column, complete=complete) if isinstance(column, CategoryColumn) else column

    return TableSchema(
        tuple(finished(each, complete) for each in inputs),
        tuple(finished(each, complete or kind != "classes") for each in labels),
        kind,
        plan.split,
    )


def require_settled_classes(schema: TableSchema, plan: TablePlan) -> None:
    """Raise if there is nothing to tell apart, or if it is open which class is the positive one."""
    classes, label = schema.classes, schema.labels[0].name
    if len(classes) == 1:
        raise InputError(f"Only {classes[0]!r} is known as a class of {label!r}. List the classes.")
    if len(classes) == 2 and not (plan.positive or evident_positive(classes)):
        role = "the positive class, which sensitivity describes"
        raise InputError(unsure_of_positive(label, classes, role))


def _majority(votes: Mapping[str, _Vote], subject: str, remedy: str) -> _Vote:
    (first, most), *others = Counter(votes.values()).most_common(2)
    if others and others[0][1] == most:
        sides = [[site for site in votes if (votes[site] == first) == side] for side in (1, 0)]
        raise InputError(
            f"The sites are split over {subject}: {listed(sides[0])} against {listed(sides[1])}. "
            f"{remedy}"
        )
    return first


def _input(
    name: str, reports: _Reports, filled: _Reports, plan: TablePlan, scaled: bool
) -> Column | None:
    numeric = name in plan.numeric or (
        name not in plan.categorical
        and _majority(
            {site: each.numeric for site, each in filled.items()},
            f"whether {name!r} holds numbers",
            "Name it as numeric or as categorical, or leave it out.",
        )
    )
    if not numeric:
        categories = _categories(reports, declared=name in plan.categorical)
        return CategoryColumn(name, categories) if categories else None
    flag = 2 * sum(each.flag for each in filled.values()) > len(filled)
    if not (flag or _moments(reports)):
        return None
    centre, scale = _centre_and_scale(name, _moments(reports))
    if not scaled:
        return NumberColumn(name, fill=centre)
    # Scaling a rare flag would make its few ones the largest inputs of all.
    gaps = any(each.gaps for each in reports.values())
    if flag:
        return NumberColumn(name, min(max(centre, 0.0), 1.0), flag_missing=gaps)
    vouching = sum(each.deviation > 0 for each in _moments(reports).values())
    limit = _LIMIT if vouching < 2 <= len(reports) else None
    return NumberColumn(name, centre, scale, flag_missing=gaps, limit=limit)


def _moments(reports: _Reports) -> dict[str, Moments]:
    return {site: each.moments for site, each in reports.items() if each.numeric and each.moments}


def _centre_and_scale(name: str, moments: Mapping[str, Moments]) -> tuple[float, float]:
    """centre = median of the means; scale² = (median deviation)² + (spread of the means)².

    For one table, they are its mean and its standard deviation.
    """
    if not moments:
        return 0.0, 1.0
    means = np.array([each.mean for each in moments.values()])
    deviations = np.array([each.deviation for each in moments.values()])
    if not np.isfinite([means, deviations]).all():
        raise InputError(f"The numbers of the column {name!r} are too large or too small to scale.")
    centre, varied = float(np.median(means)), deviations[deviations > 0]
    # The median of two is their mean, which either of them can move at will.
    if (len(varied) == 2 and varied.max() > _MAX_RATIO * varied.min()) or (
        len(means) == 2 and np.ptp(means) > _MAX_RATIO * varied.min(initial=np.inf)
    ):
        sites = [site for site, each in moments.items() if each.deviation or len(means) == 2]
        raise InputError(
            f"The scales of {name!r} at {listed(sites)} are over {_MAX_RATIO} times apart, and no "
            "third site says which is right. Correct its unit, or leave it out."
        )
    scale = float(np.hypot(np.median(varied) if len(varied) else 0, robust_spread(means)))
    if not scale:
        return centre, float(np.ptp(means)) or 1.0
    digits = 4 - int(np.floor(np.log10(scale)))
    return round(centre, digits), round(scale, digits)


def robust_spread(values: ArrayLike) -> float:
    """The median absolute deviation, scaled to equal a normal distribution's deviation."""
    array = np.asarray(values)
    return float(1.4826 * np.median(np.abs(array - np.median(array))))


def _categories(reports: _Reports, *, declared: bool) -> tuple[str, ...]:
    """In a column `declared` to hold codes, case tells them apart."""
    sites = Counter(code.value for each in reports.values() for code in each.codes)
    return sorted_categories(sites if declared else commonest_spellings(sites).values())


def _labels(
    kind: TargetKind, reports: Mapping[str, _Reports], plan: TablePlan, scaled: bool
) -> list[Column]:
    if kind == "classes":
        return [_classes(name, each, plan) for name, each in reports.items()]
    if kind == "survival":
        status, *times = reports
        return [_status(status, reports[status], plan), *map(NumberColumn, times)]
    if plan.positive is not None:
        raise InputError(f"--positive needs a label of two classes, and these labels are {kind}.")
    if kind == "numbers" and scaled:
        return [NumberColumn(n, *_centre_and_scale(n, _moments(r))) for n, r in reports.items()]
    return [NumberColumn(name) for name in reports]


def _classes(name: str, reports: _Reports, plan: TablePlan) -> CategoryColumn:
    classes = class_names(plan.classes) if plan.classes else _agreed_classes(name, reports, plan)
    positive = evident_positive(classes) if plan.positive is None else plan.positive
    return CategoryColumn(name, classes if positive is None else with_positive(classes, positive))


def _agreed_classes(name: str, reports: _Reports, plan: TablePlan) -> tuple[str, ...]:
    """A third class changes the task for everyone, so one site's word does not add it."""
    classes = _categories(reports, declared=name in plan.categorical)
    if not classes:
        raise InputError(f"No class of {name!r} has enough rows to be named. List the classes.")
    named = {site: {folded(code.value) for code in each.codes} for site, each in reports.items()}
    for each in classes if len(classes) > 2 and len(reports) > 1 else ():
        if len(sites := [site for site in named if folded(each) in named[site]]) == 1:
            raise InputError(
                f"{name!r} has the classes {listed(classes)}, and only {sites[0]!r} has "
                f"{each!r:.60}. If that is no miscoding, list the classes."
            )
    return classes


def _status(name: str, reports: _Reports, plan: TablePlan) -> Column:
    values = plan.classes or _categories(reports, declared=False)
    if plan.positive is None and set(values) <= {"0", "1", "false", "true"}:
        return NumberColumn(name)
    if len(values) != 2:
        raise InputError(
            f"The status {name!r} holds {listed(values, 5)}, and must hold 0 or 1, or "
            "two other values: one for an event, and one for a censored time."
        )
    if plan.positive is None and evident_positive(values) is None:
        raise InputError(unsure_of_positive(name, values, "the event"))
    return _classes(name, reports, replace(plan, classes=values))
