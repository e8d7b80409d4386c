"""What a column's text means: numbers with either decimal mark, or categories."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedwarden.data.tables.sheet import Spreadsheet, normalize_text
from fedwarden.tensors import Array

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?")
_NO_NUMBER = (*MISSING, "none", "n.a.", ".", "-", "--", "–", "—")
"""In a column of text, "none" and "-" are categories like any other."""

_SPACES = " '’\u00a0\u202f"
_TRUTHS = {"true": 1.0, "false": 0.0}


def _number(mark: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+)"
    return rf"^[-+−]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


_NUMBER = {".": _number(".", ","), ",": _number(",", ".")}


def numeric_and_missing(cells: pa.Array) -> tuple[Array, Array]:
    """Which cells could be numbers, and which would be missing among numbers."""
    numeric = _matches(cells, "|".join(_NUMBER.values()))
    return numeric, _among(cells, _NO_NUMBER)


def read_numbers(sheet: Spreadsheet, name: str, advice: str = "") -> Array:
    """A column as float64, with NaN where a cell is missing. True is 1, and false is 0."""
    cells = sheet.cells(name)
    values = np.full(len(cells), np.nan)
    rest = ~_among(cells, _NO_NUMBER)
    for word, value in _TRUTHS.items():
        values[truth := _among(cells, (word,))] = value
        rest &= ~truth
    fits = {mark: _matches(cells, pattern) for mark, pattern in _NUMBER.items()}
    if (bad := np.flatnonzero(rest & ~fits["."] & ~fits[","])).size:
        raise sheet.cell_error(name, bad[0], f", which is not a number.{advice}")
    mark = _decimal_mark(sheet, name, fits)
    plain = cells.filter(pa.array(rest))
    if _matches(plain, r"[^-+.\deE]" if mark == "." else r"[^-+\deE]").any():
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
    doubtful = np.flatnonzero(fits["."] & _matches(cells, "[.,]"))
    if not doubtful.size:
        return "."
    shown, pointed = _marks_shown(sheet), not _matches(cells, ",").any()
    usual = sheet.delimiter is None or (sheet.delimiter != ";" and shown != {","})
    if shown == {"."} or (pointed and usual):
        return "."
    if shown == {","} and (sheet.delimiter == ";" or not _matches(cells, r"\.").any()):
        return ","
    raise sheet.cell_error(
        name,
        doubtful[0],
        ", whose mark could set off decimals or thousands. Save the file with commas between "
        "its columns, decimal points, and no separator of thousands.",
    )


def _marks_shown(sheet: Spreadsheet) -> set[str]:
    """The decimal marks that the file's columns of numbers show beyond doubt."""
    shown = set()
    for cells in (each for each in sheet.columns if each is not None):
        point, comma = (_matches(cells, _NUMBER[mark]) for mark in ".,")
        if (point | comma | _among(cells, _NO_NUMBER)).all():
            shown |= {
                mark for mark, only in ((".", point > comma), (",", comma > point)) if any(only)
            }
    return shown


def read_texts(sheet: Spreadsheet, name: str) -> tuple[list[str], Array]:
    """A column's distinct texts as they are written, and each row's place among them."""
    encoded = sheet.cells(name).dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def as_category(text: str) -> str | None:
    """The category that a cell names, or None if it is missing.

    Programs write one truth as TRUE or True, and one code as 2 or 2.0. Other text is kept.
    """
    text = normalize_text(text)
    if (lower := text.lower()) in MISSING:
        return None
    if number := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text):
        return number[1]
    return lower if lower in _TRUTHS else text


def _matches(cells: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False))


def _among(cells: pa.Array, words: tuple[str, ...]) -> Array:
    found = pc.is_in(pc.ascii_lower(cells), pa.array(words, cells.type))
    return np.asarray(found.to_numpy(zero_copy_only=False))
