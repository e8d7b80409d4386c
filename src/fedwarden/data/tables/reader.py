"""Finding the table in a file, as programs and spreadsheets save it."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedwarden.data.formats import PARQUET, WORKBOOKS
from fedwarden.data.tables.patterns import matches
from fedwarden.data.tables.sheet import UNNAMED, Spreadsheet
from fedwarden.data.tables.sources import as_text, open_text, read_parquet, read_workbook
from fedwarden.data.tables.stray_rows import refuse_totals, refuse_units
from fedwarden.data.texts import listed, normalize_text
from fedwarden.errors import InputError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_ROWS_AT_ONCE = 4096

_Record = tuple[int, list[str]]
"""A row's number in the file, and its cells."""
_Rank = tuple[int, ...]


def read_table(path: Path, expected: Sequence[str], *, in_seconds: bool = True) -> Spreadsheet:
    """Read every cell as text. The `expected` columns tell the header from a title above it.

    Without `in_seconds`, a Parquet duration is a count of whichever unit the file stores.
    """
    if not len(sheet := _read(path, expected, in_seconds)):
        raise sheet.error("It has no rows below its header.")
    return sheet


def read_header(path: Path, expected: Sequence[str]) -> Spreadsheet:
    """A list of columns as a table without rows: a header alone, or one name on each line."""
    sheet = _read(path, (), True)
    if len(sheet.names) == 1:
        listed_names = [*sheet.names, *map(normalize_text, sheet.cells(sheet.names[0]).to_pylist())]
        names = tuple(listed_names[listed_names[0].casefold() in ("column", "columns") :])
        empty = pa.array([], pa.large_string())
        return Spreadsheet(path, names, [empty] * len(names), sheet.rows[:0])
    if len(sheet := _read(path, expected, True)):
        raise sheet.error(
            "It holds rows. A list of columns is a header alone, or one name on each line."
        )
    return sheet


def _read(path: Path, expected: Sequence[str], in_seconds: bool) -> Spreadsheet:
    wanted = {normalize_text(name).casefold() for name in expected}
    try:
        if path.suffix.lower() in PARQUET:
            sheet = read_parquet(path, in_seconds)
        elif path.suffix.lower() in WORKBOOKS:
            sheet = _from_workbook(path, wanted)
        else:
            sheet = _from_text(path, wanted)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except UnicodeError as error:
        raise InputError(f'{path} is damaged text ({error}): save it as "CSV UTF-8".') from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    return sheet


def _from_workbook(path: Path, wanted: set[str]) -> Spreadsheet:
    """The one sheet that has most of the wanted columns."""
    tables = {}
    for name, rows in read_workbook(path).items():
        records = [(row, cells) for row, cells in enumerate(rows, 1) if _filled(cells)]
        if found := _best_header(records[:_HEADER_WITHIN], wanted):
            rank, header = found
            tables[name] = rank[0], [each for each in records if each[0] >= header]
    if not tables:
        raise InputError("It is empty.")
    most = max(found for found, _ in tables.values())
    best = [name for name, (found, _) in tables.items() if found == most]
    if len(best) > 1 and most:
        raise InputError(
            f"Its sheets {listed(best)} could each be the table: hide the others, or save each "
            "as a file of its own."
        )
    return _from_records(path, iter(tables[best[0]][1]))


def _from_text(path: Path, wanted: set[str]) -> Spreadsheet:
    with open_text(path) as file:
        lines, candidates = list(islice(file, _HEADER_WITHIN)), {}
        for delimiter in _DELIMITERS:
            if found := _best_header(_first_records(lines, delimiter), wanted):
                candidates[delimiter] = found
        if not candidates:
            raise InputError("It is empty.")
        delimiter = max(candidates, key=lambda each: candidates[each][0])
        _, above = candidates[delimiter]
        file.seek(0)
        for _ in range(above):
            next(file)
        return _from_records(path, _records(file, delimiter, above), delimiter)


def _filled(cells: Iterable[str]) -> bool:
    return any(map(str.strip, cells))


def _first_records(lines: list[str], delimiter: str) -> Iterator[_Record]:
    """The rows that can be read with this delimiter, each with the number of lines above it."""
    reader, above = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    with suppress(csv.Error):
        for cells in reader:
            if _filled(cells):
                yield above, cells
            above = reader.line_num


def _best_header(records: Iterable[_Record], wanted: set[str]) -> tuple[_Rank, int] | None:
    """The rank and the row of the likeliest header.

    A header holds most of the wanted names, has few empty cells, and comes early.
    """
    ranked = []
    for row, cells in records:
        filled = [normalize_text(cell).casefold() for cell in cells if cell.strip()]
        fit = len(wanted.intersection(filled)), 2 * len(filled) > len(cells), min(len(filled), 3)
        ranked.append(((*fit, -row, len(cells)), row))
        if fit == (len(wanted), True, 3):
            break  # No later row can do better.
    return max(ranked, default=None)


def _from_records(
    path: Path, records: Iterator[_Record], delimiter: str | None = None
) -> Spreadsheet:
    """The first record is the header."""
    _, header = next(records)
    names = [normalize_text(name) for name in header]
    while not names[-1]:
        names.pop()
    chunks: list[list[pa.Array]] = [[] for _ in names]
    rows = []
    body = (_check_width(row, cells, len(names)) for row, cells in records if cells != header)
    while batch := list(islice(body, _ROWS_AT_ONCE)):
        rows += [row for row, _ in batch]
        for chunk, cells in zip(
            chunks, zip(*(each for _, each in batch), strict=True), strict=True
        ):
            chunk.append(pa.array(cells, pa.large_string()))
    columns = [as_text(pa.chunked_array(chunk, pa.large_string())) for chunk in chunks]
    sheet = Spreadsheet(path, tuple(names), columns, np.array(rows, np.int64), delimiter)
    refuse_totals(sheet)
    refuse_units(sheet := _without_unnamed(sheet))
    return sheet


def _records(file: TextIO, delimiter: str, above: int) -> Iterator[_Record]:
    """Each row that is not empty, with the line on which it starts."""
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    row = above + 1
    try:
        for cells in reader:
            if _filled(cells):
                yield row, cells
            row = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Row {row} cannot be read ({error}): look at its quotes.") from error


def _check_width(row: int, cells: list[str], width: int) -> _Record:
    if len(cells) < width or _filled(cells[width:]):
        cause = (
            "Fill it, or remove it if it is a note."
            if len(cells) < width
            else "Name every column, and put quotes around cells that hold the separator."
        )
        raise InputError(
            f"The header has {width} columns, and row {row} has {len(cells)}: "
            f"it begins {cells[0][:40]!r}. {cause}"
        )
    return row, cells[:width]


def _without_unnamed(sheet: Spreadsheet) -> Spreadsheet:
    """Drop empty columns without a name, and the row numbers that pandas and R put first."""
    names, columns = [], []
    for at, (name, cells) in enumerate(zip(sheet.names, sheet.columns, strict=True)):
        if not name and not pc.any(pc.not_equal(cells, "")).as_py():
            continue
        if not name and at:
            raise InputError(f"Column {at + 1} holds values but has no name in the header.")
        if name or not _numbers_rows(cells):
            names.append(name or UNNAMED)
            columns.append(cells)
    return replace(sheet, names=tuple(names), columns=columns)


def _numbers_rows(cells: pa.Array) -> bool:
    """Whether the cells are whole numbers that only rise."""
    whole = matches(cells, r"^\d{1,18}$").all()
    return bool(whole and (np.diff(cells.cast(pa.int64()).to_numpy()) > 0).all())
