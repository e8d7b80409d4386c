"""Applying a schema to a table."""

from collections.abc import Sequence

import numpy as np

from fedwarden.data.data_warnings import warn_about
from fedwarden.data.schema import CategoryColumn, Column, NumberColumn, TableSchema
from fedwarden.data.tables.categories import is_missing, loosest_spelling
from fedwarden.data.tables.cells import read_numbers, read_texts, without_placeholders
from fedwarden.data.tables.inference import placeholder
from fedwarden.data.tables.sheet import Spreadsheet
from fedwarden.data.texts import listed
from fedwarden.tensors import Array

SPLITS = dict.fromkeys(("train", "training"), False) | dict.fromkeys(
    ("test", "testing", "val", "valid", "validation"), True
)
"""The words of a split column, and whether each holds its row out."""

_UNLABELLED = ": every row needs its label. Fill it in, or remove the row."
_UNLISTED = -2
_FAR = 10
"""In scales from the centre: where a number may be a code that the schema has not met."""


def prepared(sheet: Spreadsheet, columns: Sequence[Column]) -> Spreadsheet:
    """The table, which must have these columns, with their `missing` values emptied."""
    sheet.require([column.name for column in columns])
    return without_placeholders(sheet, {column.name: column.missing for column in columns})


def encode_inputs(sheet: Spreadsheet, schema: TableSchema) -> Array:
    """The model's inputs, float32, N x len(schema.features)."""
    sheet = prepared(sheet, schema.inputs)
    x, at = np.zeros((len(sheet), len(schema.features)), np.float32), 0
    for column in schema.inputs:
        if isinstance(column, CategoryColumn):
            places = category_places(sheet, column)
            known = np.flatnonzero(places >= 0)
            x[known, at + places[known]] = 1
        else:
            values = read_numbers(sheet, column.name)
            _warn_of_placeholder(sheet, column, values)
            missing = np.isnan(values)
            values[missing] = column.centre if column.fill is None else column.fill
            x[:, at] = _scaled(sheet, column, values)
            if column.flag_missing:
                x[:, at + 1] = missing
        at += len(column.features)
    return x


def encode_labels(sheet: Spreadsheet, schema: TableSchema) -> Array:
    """The targets, in the form that `TableSchema` describes."""
    sheet, y = prepared(sheet, schema.labels), []
    for at, column in enumerate(schema.labels):
        if isinstance(column, CategoryColumn):
            places = category_places(sheet, column)
            _refuse(sheet, column.name, places < 0, _UNLABELLED)
            y.append(places if schema.kind == "classes" else places.astype(np.float32))
            continue
        values = label_numbers(sheet, column.name)
        if schema.kind == "flags" or (schema.kind == "survival" and at == 0):
            _refuse(sheet, column.name, ~np.isin(values, (0, 1)), ", and must hold 0 or 1.")
        elif schema.kind == "survival":
            _refuse(sheet, column.name, values < 0, ", and a time cannot be below 0.")
        else:
            _warn_of_placeholder(sheet, column, values)
        y.append(_scaled(sheet, column, values))
    return y[0] if len(y) == 1 else np.column_stack(y)


def label_numbers(sheet: Spreadsheet, name: str) -> Array:
    """A label column of numbers, none of which may be missing."""
    values = read_numbers(sheet, name)
    _refuse(sheet, name, np.isnan(values), _UNLABELLED)
    return values


def tested_rows(sheet: Spreadsheet, split: str | None) -> Array | None:
    """Which rows the split column holds out, or None if the table has no such column."""
    if split is None or sheet.find(split) is None:
        return None
    texts, rows = read_texts(sheet, split)
    words = [text.lower() for text in texts]
    strange = np.array([word not in SPLITS for word in words])[rows]
    _refuse(sheet, split, strange, ", and must hold 'train' or 'test'.")
    return np.asarray(np.array([SPLITS[word] for word in words])[rows])


def training_rows(sheet: Spreadsheet, split: str | None) -> Array:
    """Which rows the split column, if there is one, does not hold out."""
    tested = tested_rows(sheet, split)
    return np.ones(len(sheet), bool) if tested is None else ~tested


def without_rare_classes(sheet: Spreadsheet, schema: TableSchema, min_rows: int) -> Spreadsheet:
    """Less the rows whose class was too rare to enter the schema.

    A class with `min_rows` training rows would have entered it, and is an error.
    """
    label = schema.labels[0]
    if not isinstance(label, CategoryColumn) or label.complete:
        return sheet
    texts, rows = read_texts(own := prepared(sheet, [label]), label.name)
    unlisted = _places(own, label) == _UNLISTED
    trained = unlisted & training_rows(sheet, schema.split)
    common = np.bincount(rows, trained, len(texts)) >= min_rows
    _refuse(own, label.name, common[rows] | unlisted.all(), _not_listed(label))
    what = f"{unlisted.sum()} rows are left out, since the schema lacks their {label.name!r}"
    warn_about(sheet.path, what, [texts[at] for at in np.unique(rows[unlisted])])
    return sheet.take(np.flatnonzero(~unlisted)) if unlisted.any() else sheet


def category_places(sheet: Spreadsheet, column: CategoryColumn) -> Array:
    """Each row's place among the categories, or -1 where its cell is missing."""
    places = _places(sheet, column)
    if column.complete:
        _refuse(sheet, column.name, places == _UNLISTED, _not_listed(column))
    elif (unlisted := places == _UNLISTED).any():
        texts, rows = read_texts(sheet, column.name)
        what = f"These categories of {column.name!r} are not in the schema, and are read as missing"
        warn_about(sheet.path, what, [texts[at] for at in np.unique(rows[unlisted])])
    return np.asarray(np.maximum(places, -1))


def _places(sheet: Spreadsheet, column: CategoryColumn) -> Array:
    texts, rows = read_texts(sheet, column.name)
    key = loosest_spelling(column.categories)
    known = {key(name): at for at, name in enumerate(column.categories)}
    written = {name: at for at, name in enumerate(column.categories)}
    found = [
        written.get(text, -1 if is_missing(text) else known.get(key(text), _UNLISTED))
        for text in texts
    ]
    return np.asarray(np.array(found, np.int64)[rows])


def _not_listed(column: CategoryColumn) -> str:
    return (
        f", which is not among its categories: {listed(column.categories)}. "
        "Correct it, or add it to the schema before training starts."
    )


def _warn_of_placeholder(sheet: Spreadsheet, column: NumberColumn, values: Array) -> None:
    """A site can mark its gaps in a way that the tables behind the schema did not."""
    far = values[np.abs(values - column.centre) > _FAR * column.scale]
    # Without a centre and a scale, the schema says nothing of what is far.
    if (
        far.size
        and (column.centre, column.scale) != (0, 1)
        and (code := placeholder(values)) in far
    ):
        what = (
            f"The column {column.name!r} is read as it stands, but if this value marks a gap, "
            'list it under the column\'s "missing" in the schema'
        )
        warn_about(sheet.path, what, [f"{code:.15g}"])


def _scaled(sheet: Spreadsheet, column: NumberColumn, values: Array) -> Array:
    with np.errstate(over="ignore"):
        limit = column.limit or np.inf
        scaled = np.clip((values - column.centre) / column.scale, -limit, limit).astype(np.float32)
    _refuse(sheet, column.name, np.isinf(scaled), ", which is too large.")
    return scaled


def _refuse(sheet: Spreadsheet, name: str, bad: Array, message: str) -> None:
    if (places := np.flatnonzero(bad)).size:
        more = f" In all, {places.size} rows have this problem." * (places.size > 1)
        raise sheet.cell_error(name, places[0], message + more)
