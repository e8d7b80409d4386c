"""Finding a schema for one table, or for several sites' tables together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedwarden.data.schema import CategoryColumn, Column, TableSchema, TargetKind
from fedwarden.data.statistics.disclosure import TypedColumn, TypedTable, summarize_column
from fedwarden.data.statistics.fitting import schema_from
from fedwarden.data.statistics.plan import TablePlan
from fedwarden.data.statistics.summary import ColumnSummary, Moments, TableSummary
from fedwarden.data.tables.column_types import read_typed
from fedwarden.data.tables.encoding import training_rows
from fedwarden.data.tables.sheet import Spreadsheet
from fedwarden.errors import InputError
from fedwarden.tensors import Array


def fit_schema(
    sheets: Sequence[Spreadsheet],
    labels: Sequence[str],
    *,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    missing: Mapping[str, Sequence[str]] | None = None,
    positive: str | None = None,
    kind: TargetKind | None = None,
    split: str | None = None,
    scaled: bool = True,
    min_rows: int = 1,
) -> TableSchema:
    """Every column that is not named is an input, and each table must have them all.

    Centres and scales are the means and standard deviations of the rows that `split` does not
    hold out. Without `kind`, the labels' values decide it. Of two classes, the `positive` or
    else the evidently positive one is class 1; failing both, they are sorted. An input's
    categories with fewer than `min_rows` rows are left out.
    """
    plan = plan_table(
        sheets,
        labels,
        ignore=ignore,
        categorical=categorical,
        numeric=numeric,
        missing=missing,
        split=split,
    )
    plan = replace(plan, positive=positive, kind=kind)
    table = read_typed(sheets, plan)
    for column in (*table.inputs, *table.labels):
        if column.categories == ():
            raise sheets[0].error(f"The column {column.name!r} is empty.")
    trained = np.concatenate([training_rows(sheet, split) for sheet in sheets])
    summary, thinned = _without_rare(_exact(table, trained), min_rows)
    try:
        schema = schema_from(plan, {"": summary}, scaled=scaled)
    except InputError as error:
        raise sheets[0].error(str(error)) from error

    def marked(each: Column) -> Column:
        if isinstance(each, CategoryColumn) and each.name in thinned:
            return replace(each, complete=False)
        return each

    return replace(schema, inputs=tuple(map(marked, schema.inputs)))


def plan_table(
    sheets: Sequence[Spreadsheet],
    labels: Sequence[str],
    *,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    missing: Mapping[str, Sequence[str]] | None = None,
    split: str | None = None,
) -> TablePlan:
    """The named columns as the tables spell them. It reads only the headers."""
    labels = sheets[0].require(labels)
    names = _input_names(sheets, labels, ignore, split)
    gaps: dict[str, tuple[str, ...]] = {}
    for given, values in (missing or {}).items():
        name = _spelt(sheets, given)
        gaps[name] = (*gaps.get(name, ()), *values)
    coded, measured = ({_spelt(sheets, name) for name in each} for each in (categorical, numeric))
    if both := sorted(coded & measured):
        raise InputError(f"The column {both[0]!r} cannot be both categorical and numeric.")
    used = (*names, *labels)
    return TablePlan(
        inputs=tuple(names),
        labels=tuple(labels),
        categorical=tuple(name for name in used if name in coded),
        numeric=tuple(name for name in used if name in measured),
        missing={name: gaps[name] for name in used if name in gaps},
        split=split,
    )


def _spelt(sheets: Sequence[Spreadsheet], name: str) -> str:
    """A column as the first table that has it spells it."""
    return next((sheet for sheet in sheets if sheet.find(name)), sheets[0]).require([name])[0]


def _input_names(
    sheets: Sequence[Spreadsheet], labels: Sequence[str], ignore: Sequence[str], split: str | None
) -> list[str]:
    names: list[str] = []
    ignored = [_spelt(sheets, name) for name in ignore]
    for sheet in sheets:
        taken = {sheet.find(name) for name in (*labels, *ignored, *names, split or "")}
        names += [name for name in sheet.names if name not in taken]
    for sheet in sheets:
        sheet.require([*labels, *names])
    return names


def _exact(table: TypedTable, trained: Array) -> TableSummary:
    """The categories and gaps of all rows, with the scales of the training rows."""

    def of(column: TypedColumn) -> ColumnSummary:
        summary = summarize_column(column)
        if not summary.numeric:
            return summary
        moments = (summary if trained.all() else summarize_column(column.take(trained))).moments
        return replace(summary, moments=moments or Moments(0, 0, 0, 0, 0))

    inputs, labels = (tuple(map(of, part)) for part in (table.inputs, table.labels))
    return TableSummary(len(table), 1, table.kind, inputs, labels)


def _without_rare(summary: TableSummary, min_rows: int) -> tuple[TableSummary, set[str]]:
    """The summary less its inputs' rare categories, and the inputs that had any."""
    inputs = tuple(
        replace(each, codes=tuple(code for code in each.codes if (code.rows or 0) >= min_rows))
        for each in summary.inputs
    )
    thinned = {new.name for old, new in zip(summary.inputs, inputs, strict=True) if old != new}
    return replace(summary, inputs=inputs), thinned
