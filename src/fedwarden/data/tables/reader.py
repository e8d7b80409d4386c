"""Reading a table's file, as programs and spreadsheets save it."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedwarden.data.formats import PARQUET
from fedwarden.data.tables.cells import as_category, numeric_and_missing
from fedwarden.data.tables.sheet import Spreadsheet, listed, normalize_text
from fedwarden.errors import InputError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_ROWS_AT_ONCE = 4096
_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}


def read_table(path: Path, expected: Sequence[str]) -> Spreadsheet:
    """Read every cell as text. The `expected` columns tell the header from a title above it."""
    try:
        if path.suffix.lower() in PARQUET:
            sheet = _read_parquet(path)
        else:
            with path.open(encoding="utf-8-sig", newline="") as file:
                sheet = _read_text(path, file, expected)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text: save it as "CSV UTF-8".') from error
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a Parquet file, or it is damaged ({error}).") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    if not len(sheet):
        raise sheet.error("It has no rows below its header.")
    return sheet


def _read_parquet(path: Path) -> Spreadsheet:
    with path.open("rb") as file:
        table = pq.ParquetFile(file).read(use_threads=False)
    # pandas stores an index that has no name under such a one.
    kept = [at for at, name in enumerate(table.column_names) if "__index_level_" not in name]
    names = tuple(normalize_text(table.column_names[at]) for at in kept)
    columns = [_as_text(table.column(at)) for at in kept]
    return Spreadsheet(path, names, columns, np.arange(1, len(table) + 1))


def _as_text(column: pa.ChunkedArray) -> pa.Array | None:
    with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
        text = column.cast(pa.large_string()).fill_null("")
        return pc.utf8_trim_whitespace(text).combine_chunks()
    return None


def _read_text(path: Path, file: TextIO, expected: Sequence[str]) -> Spreadsheet:
    delimiter, above = _find_header(list(islice(file, _HEADER_WITHIN)), expected)
    file.seek(0)
    for _ in range(above):
        next(file)
    records = _records(file, delimiter, above)
    _, header = next(records)
    names = [normalize_text(name) for name in header]
    while not names[-1]:
        names.pop()
    chunks: list[list[pa.Array]] = [[] for _ in names]
    rows, last = [], header
    body = (_check_width(row, cells, len(names)) for row, cells in records if cells != header)
    while batch := list(islice(body, _ROWS_AT_ONCE)):
        rows += [row for row, _ in batch]
        last = batch[-1][1]
        for chunk, cells in zip(
            chunks, zip(*(each for _, each in batch), strict=True), strict=True
        ):
            chunk.append(pa.array(cells, pa.large_string()))
    columns = [_as_text(pa.chunked_array(chunk, pa.large_string())) for chunk in chunks]
    sheet = Spreadsheet(path, tuple(names), columns, np.array(rows, np.int64), delimiter)
    _refuse_totals(sheet, last)
    _refuse_units(sheet := _without_unnamed(sheet))
    return sheet


def _find_header(lines: list[str], expected: Sequence[str]) -> tuple[str, int]:
    """The delimiter and the number of lines above the header, which holds most expected names."""
    wanted = {normalize_text(name).casefold() for name in expected}
    candidates = []
    for delimiter in _DELIMITERS:
        reader, above = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
        with suppress(csv.Error):
            for cells in reader:
                filled = [normalize_text(cell).casefold() for cell in cells if cell.strip()]
                fit = len(wanted.intersection(filled)), 2 * len(filled) > len(cells)
                if filled:
                    candidates.append(((*fit, min(len(filled), 3), -above, len(cells)), delimiter))
                above = reader.line_num
    if not candidates:
        raise InputError("It is empty.")
    rank, delimiter = max(candidates, key=lambda each: each[0])
    return delimiter, -rank[3]


def _records(file: TextIO, delimiter: str, above: int) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line on which it starts."""
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    row = above + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield row, cells
            row = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Row {row} cannot be read ({error}): look at its quotes.") from error


def _check_width(row: int, cells: list[str], width: int) -> tuple[int, list[str]]:
    if len(cells) < width or any(map(str.strip, cells[width:])):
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


def _refuse_totals(sheet: Spreadsheet, last: list[str]) -> None:
    """Refuse a last row of totals, which would be read as one more sample."""
    at, word = next((at, cell.strip()) for at, cell in enumerate(last) if cell.strip())
    if len(sheet) > 1 and word.rstrip(":").casefold() in _TOTALS:
        times = pc.sum(pc.equal(sheet.columns[at], word)).as_py()
        if times == 1:
            raise InputError(f"Row {sheet.rows[-1]} begins {word!r}: remove the row of totals.")


def _refuse_units(sheet: Spreadsheet) -> None:
    """Refuse a row of units, which has a word or a dash where the rows below have numbers."""
    top = sheet.take(np.arange(min(len(sheet), _HEADER_WITHIN)))
    firsts = []
    for cells in (each for each in top.columns if each is not None):
        numeric, missing = numeric_and_missing(cells)
        if numeric[1:].sum() > 1 and (numeric | missing)[1:].all():
            if numeric[0]:
                return
            firsts.append(cells[0].as_py())
    if len(firsts) > 1 and any(map(as_category, firsts)):
        raise InputError(
            f"Row {sheet.rows[0]} holds {listed(firsts, 4)} above the columns of numbers: remove "
            "it if it gives their units or goes on with the header."
        )


def _without_unnamed(sheet: Spreadsheet) -> Spreadsheet:
    """Drop empty columns without a name, and the row numbers that pandas and R put first."""
    for at, (name, column) in enumerate(zip(sheet.names, sheet.columns, strict=True)):
        if at and not name and pc.any(pc.not_equal(column, "")).as_py():
            raise InputError(f"Column {at + 1} holds values but has no name in the header.")
    kept = [at for at, name in enumerate(sheet.names) if name]
    names, columns = tuple(sheet.names[at] for at in kept), [sheet.columns[at] for at in kept]
    return Spreadsheet(sheet.path, names, columns, sheet.rows, sheet.delimiter)
