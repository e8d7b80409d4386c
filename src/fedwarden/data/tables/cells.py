"""A column's cells as numbers with either decimal mark, or as texts."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedwarden.data.tables.patterns import NO_NUMBER, NUMBER, matches, places_among
from fedwarden.data.tables.sheet import Spreadsheet
from fedwarden.data.texts import TRUTHS, normalize_text
from fedwarden.errors import InputError
from fedwarden.tensors import Array

_WORDS = dict.fromkeys(NO_NUMBER, np.nan) | TRUTHS
"""The cells that are no numerals, and yet have a place among numbers."""


def read_numbers(sheet: Spreadsheet, name: str) -> Array:
    """A column as float64, with NaN where a cell is missing. True is 1, and false is 0."""
    if name not in sheet.numbers:
        sheet.numbers[name] = _parse_numbers(sheet, name)
    return sheet.numbers[name].copy()


def _parse_numbers(sheet: Spreadsheet, name: str) -> Array:
    cells = sheet.cells(name)
    words = places_among(cells, tuple(_WORDS))
    values, rest = np.array([*_WORDS.values()])[words], words < 0
    fits = {mark: matches(cells, pattern) for mark, pattern in NUMBER.items()}
    if (bad := np.flatnonzero(rest & ~fits["."] & ~fits[","])).size:
        raise sheet.cell_error(name, bad[0], ", which is not a number.")
    mark = _decimal_mark(sheet, name, fits)
    plain = cells.filter(pa.array(rest))
    if matches(plain, r"[^-+.\deE]" if mark == "." else r"[^-+\deE]").any():
        plain = pc.replace_substring_regex(plain, rf"[^-+−\deE{mark}]", "")
        plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "−", "-")
    values[rest] = plain.cast(pa.float64()).to_numpy()
    if (bad := np.flatnonzero(np.isinf(values))).size:
        raise sheet.cell_error(name, bad[0], ", which is too large.")
    return values


def _decimal_mark(sheet: Spreadsheet, name: str, fits: dict[str, Array]) -> str:
    """The column's own cells decide, then the file's others. 1,234 alone is never guessed."""
    points, commas = np.flatnonzero(fits["."] > fits[","]), np.flatnonzero(fits[","] > fits["."])
    if points.size and commas.size:
        odd, common = sorted((points, commas), key=len)
        other = sheet.cells(name)[common[0]].as_py()
        raise sheet.cell_error(
            name, odd[0], f", and row {sheet.rows[common[0]]} {other!r}: use one decimal mark."
        )
    if points.size or commas.size:
        return "." if points.size else ","
    cells = sheet.cells(name)
    doubtful = np.flatnonzero(fits["."] & matches(cells, "[.,]"))
    if not doubtful.size:
        return "."
    shown, pointed = sheet.decimal_marks, not matches(cells, ",").any()
    usual = sheet.delimiter is None or (sheet.delimiter != ";" and shown != {","})
    if shown == {"."} or (pointed and usual):
        return "."
    if shown == {","} and (sheet.delimiter == ";" or not matches(cells, r"\.").any()):
        return ","
    raise sheet.cell_error(
        name,
        doubtful[0],
        ", whose mark could set off decimals or thousands. Save the file with commas between "
        "its columns, decimal points, and no separator of thousands.",
    )


def read_texts(sheet: Spreadsheet, name: str) -> tuple[list[str], Array]:
    """A column's distinct texts as they are written, and each row's place among them."""
    encoded = sheet.cells(name).dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def without_placeholders(sheet: Spreadsheet, missing: Mapping[str, Sequence[str]]) -> Spreadsheet:
    """Empty the cells that hold one of their column's `missing` values, as text or as a number."""
    if not any(missing.values()):
        return sheet
    columns = list(sheet.columns)
    for name, values in missing.items():
        if not values:
            continue
        at, (texts, rows) = sheet.place(name), read_texts(sheet, name)
        wanted = {normalize_text(value).casefold() for value in values}
        gaps = np.array([normalize_text(text).casefold() in wanted for text in texts])[rows]
        columns[at] = pc.if_else(pa.array(gaps), "", sheet.cells(name))
        numbers = [float(each) for each in wanted if re.fullmatch(r"-?\d+(\.\d+)?", each)]
        with suppress(InputError):  # A column of text has no numbers to compare.
            gaps = np.isin(read_numbers(replace(sheet, columns=columns), name), numbers)
            columns[at] = pc.if_else(pa.array(gaps), "", columns[at])
    return replace(sheet, columns=columns)
