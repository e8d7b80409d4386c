"""The cells of a Parquet file, a workbook or a text file, each read by its library."""

import io
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from fedwarden.data.tables.sheet import Spreadsheet
from fedwarden.data.texts import normalize_text
from fedwarden.errors import InputError

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
"""Given a second code page to choose from, chardet misreads Western files with few accents."""


def read_parquet(path: Path, in_seconds: bool) -> Spreadsheet:
    with path.open("rb") as file:
        try:
            table = pq.ParquetFile(file).read(use_threads=False)
        except pa.ArrowException as error:
            raise InputError(f"It is not a Parquet file, or it is damaged ({error}).") from error
    names, columns = [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if in_seconds and pa.types.is_duration(column.type):
            ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
            column = pc.divide(ticks, float(_TICKS_PER_SECOND[column.type.unit]))
        # pandas stores an index that has no name under such a one.
        if "__index_level_" not in name:
            names.append(normalize_text(name))
            columns.append(as_text(column))
    return Spreadsheet(path, tuple(names), columns, np.arange(1, len(table) + 1))


def as_text(column: pa.ChunkedArray) -> pa.Array | None:
    with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
        text = column.cast(pa.large_string()).fill_null("")
        return pc.utf8_trim_whitespace(text).combine_chunks()
    return None


def read_workbook(path: Path) -> dict[str, list[list[str]]]:
    """The rows of each sheet that is not hidden, under the sheet's name."""
    with path.open("rb") as file:
        try:
            book = CalamineWorkbook.from_filelike(file)
            shown = (
                each for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible
            )
            sheets = {
                each.name: book.get_sheet_by_name(each.name, load_merged_cells=False).to_python(
                    skip_empty_area=False, preserve_errors=True
                )
                for each in shown
            }
        except CalamineError as error:
            raise InputError(f"It cannot be read as a workbook ({error}).") from error
    return {name: [[*map(_cell_text, row)] for row in rows] for name, rows in sheets.items()}


def _cell_text(value: object) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, CellError):
        return value.value
    # A spreadsheet keeps 15 digits, and shows 0.1 + 0.2 as 0.3.
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def open_text(path: Path) -> io.TextIOWrapper:
    content = path.read_bytes()
    found = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)
    if (encoding := found["encoding"]) is None:
        raise InputError("It is not text. If it is a workbook or Parquet, give it that suffix.")
    return io.TextIOWrapper(io.BytesIO(content), encoding, newline="")
