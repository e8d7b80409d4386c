"""The names of splits and the suffixes of tables. This imports none of the readers' packages."""

from os import PathLike

from fedwarden.files import expanded

SPLITS = ("train", "test", "val", "valid", "validation")
PARQUET = (".parquet", ".pq")
DELIMITED = (".csv", ".tsv", ".tab", ".txt")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def is_table(path: str | PathLike[str]) -> bool:
    """Whether the name is that of a CSV, TSV or Parquet file, or of a workbook."""
    source = expanded(path)
    return not source.is_dir() and source.suffix.lower() in PARQUET + DELIMITED + WORKBOOKS
