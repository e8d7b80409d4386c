"""The names of splits and the suffixes of tables. This imports none of the readers' packages."""

from os import PathLike

from fedwarden.errors import InputError
from fedwarden.files import expanded

SPLITS = ("train", "test", "val", "valid", "validation")
PARQUET = (".parquet", ".pq")
DELIMITED = (".csv", ".tsv", ".tab", ".txt")
_WORKBOOKS = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")


def is_table(path: str | PathLike[str]) -> bool:
    """Whether the name is that of a CSV, TSV or Parquet file. A workbook is refused."""
    source = expanded(path)
    if source.is_dir():
        return False
    if source.suffix.lower() in _WORKBOOKS:
        raise InputError(f'{source} is a workbook: save its sheet as "CSV UTF-8".')
    return source.suffix.lower() in PARQUET + DELIMITED
