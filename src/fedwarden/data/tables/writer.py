"""Writing a table's rows as plain CSV, which reads back to the same numbers."""

import csv
import io
from collections.abc import Mapping

import numpy as np

from fedwarden.data.schema import CategoryColumn, TableSchema
from fedwarden.data.tables.cells import as_category, read_numbers, read_texts
from fedwarden.data.tables.sheet import Spreadsheet, escape_formula
from fedwarden.tensors import Array


def normalized_columns(sheet: Spreadsheet, schema: TableSchema) -> dict[str, Array]:
    """The schema's columns as text, with decimal points and with missing cells empty."""
    columns = {}
    for column in (*schema.inputs, *schema.labels):
        if isinstance(column, CategoryColumn):
            texts, rows = read_texts(sheet, column.name)
            cells = [escape_formula(as_category(text) or "") for text in texts]
        else:
            values, rows = np.unique(read_numbers(sheet, column.name), return_inverse=True)
            cells = [repr(each).removesuffix(".0").removesuffix("nan") for each in values.tolist()]
        columns[column.name] = np.array(cells, dtype=object)[rows]
    return columns


def as_csv(columns: Mapping[str, Array]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(escape_formula, columns))
    writer.writerows(zip(*columns.values(), strict=True))
    return text.getvalue().encode()
