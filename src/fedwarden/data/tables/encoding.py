"""Applying a schema to a table."""

import numpy as np

from fedwarden.data.schema import CategoryColumn, NumberColumn, TableSchema
from fedwarden.data.tables.cells import as_category, read_numbers, read_texts
from fedwarden.data.tables.sheet import Spreadsheet, listed
from fedwarden.tensors import Array

SPLITS = dict.fromkeys(("train", "training"), False) | dict.fromkeys(
    ("test", "testing", "val", "valid", "validation"), True
)
"""The words of a split column, and whether each holds its row out."""

_UNLABELLED = ": every row needs its label. Fill it in, or remove the row."


def encode_inputs(sheet: Spreadsheet, schema: TableSchema) -> Array:
    """The model's inputs, float32, N x len(schema.features)."""
    sheet.require([column.name for column in schema.inputs])
    x, at = np.zeros((len(sheet), len(schema.features)), np.float32), 0
    for column in schema.inputs:
        if isinstance(column, CategoryColumn):
            places = _places(sheet, column)
            known = np.flatnonzero(places >= 0)
            x[known, at + places[known]] = 1
        else:
            values = read_numbers(sheet, column.name)
            missing = np.isnan(values)
            values[missing] = column.centre if column.fill is None else column.fill
            x[:, at] = _scaled(sheet, column, values)
            if column.flag_missing:
                x[:, at + 1] = missing
        at += len(column.features)
    return x


def encode_labels(sheet: Spreadsheet, schema: TableSchema) -> Array:
    """The targets, in the form that `TableSchema` describes."""
    sheet.require([column.name for column in schema.labels])
    y = []
    for at, column in enumerate(schema.labels):
        if isinstance(column, CategoryColumn):
            places = _places(sheet, column)
            _refuse(sheet, column.name, places < 0, _UNLABELLED)
            return places
        values = label_numbers(sheet, column.name)
        if schema.kind == "flags" or (schema.kind == "survival" and at == 0):
            _refuse(sheet, column.name, ~np.isin(values, (0, 1)), ", and must hold 0 or 1.")
        elif schema.kind == "survival":
            _refuse(sheet, column.name, values < 0, ", and a time cannot be below 0.")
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


def _places(sheet: Spreadsheet, column: CategoryColumn) -> Array:
    """Each row's place among the categories, or -1 where its cell is missing."""
    texts, rows = read_texts(sheet, column.name)
    known = {as_category(name): at for at, name in enumerate(column.categories)} | {None: -1}
    written = {name: at for at, name in enumerate(column.categories)}
    found = [written.get(text, known.get(as_category(text), -2)) for text in texts]
    places = np.array(found, np.int64)[rows]
    message = (
        f", which is not among its categories: {listed(column.categories)}. "
        "Correct it, or add it to the schema before training starts."
    )
    _refuse(sheet, column.name, places == -2, message)
    return np.asarray(places)


def _scaled(sheet: Spreadsheet, column: NumberColumn, values: Array) -> Array:
    with np.errstate(over="ignore"):
        scaled = ((values - column.centre) / column.scale).astype(np.float32)
    _refuse(sheet, column.name, np.isinf(scaled), ", which is too large.")
    return scaled


def _refuse(sheet: Spreadsheet, name: str, bad: Array, message: str) -> None:
    if (places := np.flatnonzero(bad)).size:
        more = f" In all, {places.size} rows have this problem." * (places.size > 1)
        raise sheet.cell_error(name, places[0], message + more)
