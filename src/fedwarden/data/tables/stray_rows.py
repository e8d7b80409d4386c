"""Refusing the rows of a spreadsheet that are no samples: totals, and units."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedwarden.data.tables.categories import is_missing
from fedwarden.data.tables.cells import read_numbers
from fedwarden.data.tables.patterns import matches, numeric_and_missing
from fedwarden.data.tables.sheet import Spreadsheet
from fedwarden.data.texts import listed
from fedwarden.errors import InputError
from fedwarden.tensors import Array

_TOTAL = (
    r"(?i)\b(grand |sub[- ]?|zwischen)?"
    r"(total[se]?|totaal|sum|summe|somme|gesamt|overall|average|mean|median)\b:?"
)
_MAX_MARKED = 200
"""A column of free text can use these words in every row."""
_ROWS_BELOW_UNITS = 50


def refuse_totals(sheet: Spreadsheet) -> None:
    """Refuse a row with a word such as "Total", if the rest of the row bears the word out.

    The word alone is no proof: a gastrectomy is total or subtotal.
    """
    columns = [each for each in sheet.columns if each is not None]
    marked = [
        (at, text)
        for at, cells in enumerate(columns)
        for text in cells.filter(pa.array(matches(cells, _TOTAL))).unique().to_pylist()
    ]
    if not marked or len(sheet) < 2:
        return
    empty, numbers = np.column_stack([_equal(cells, "") for cells in columns]), _numbers(sheet)
    places = {each: _equal(columns[each[0]], each[1]) for each in marked[:_MAX_MARKED]}
    samples = ~np.any([*places.values()], axis=0)
    greatest = np.fmax.reduce(numbers[samples], axis=0, initial=np.nan)
    always_filled = ~empty[samples].any(axis=0)
    for (at, text), rows in places.items():
        own, first = numbers[rows], rows.argmax()
        sums = (
            2 * rows.sum() < samples.sum() and 2 * (own > greatest).sum() > np.isfinite(own).sum()
        )
        heading = empty[first, :at].all() or (empty[first] & always_filled).any()
        if sums or (heading and rows.sum() == 1 and re.fullmatch(_TOTAL, text)):
            raise InputError(f"Row {sheet.rows[first]} holds {text!r}: remove the row of totals.")


def _equal(cells: pa.Array, text: str) -> Array:
    return np.asarray(pc.equal(cells, text).to_numpy(zero_copy_only=False))


def _numbers(sheet: Spreadsheet) -> Array:
    """The columns that hold only numbers, N x K."""
    found = [np.full(len(sheet), np.nan)]
    for name in sheet.names:
        with suppress(InputError):
            found.append(read_numbers(sheet, name))
    return np.column_stack(found)


def refuse_units(sheet: Spreadsheet) -> None:
    """Refuse a row of units, which has a word or a dash where the rows below have numbers."""
    top = sheet.take(np.arange(min(len(sheet), _ROWS_BELOW_UNITS)))
    firsts = []
    for cells in (each for each in top.columns if each is not None):
        numeric, missing = numeric_and_missing(cells)
        if numeric[1:].sum() > 1 and (numeric | missing)[1:].all():
            if numeric[0]:
                return
            firsts.append(cells[0].as_py())
    if len(firsts) > 1 and not all(map(is_missing, firsts)):
        raise InputError(
            f"Row {sheet.rows[0]} holds {listed(firsts, 4)} above the columns of numbers: remove "
            "it if it gives their units or goes on with the header."
        )
