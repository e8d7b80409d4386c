"""Writing a table's rows as plain CSV, which reads back to the same numbers."""

import csv
import io
from collections.abc import Mapping

import numpy as np

from fedwarden.data.schema import CategoryColumn, TableSchema
from fedwarden.data.tables.cells import read_numbers
from fedwarden.data.tables.encoding import category_places, prepared
from fedwarden.data.tables.sheet import Spreadsheet, escape_formula
from fedwarden.tensors import Array


def normalized_columns(sheet: Spreadsheet, schema: TableSchema) -> dict[str, Array]:
    """The schema's columns as text, with decimal points and with missing cells empty."""
    sheet, columns = prepared(sheet, (*schema.inputs, *schema.labels)), {}
    for column in (*schema.inputs, *schema.labels):
        if isinstance(column, CategoryColumn):
            # A missing cell has the place -1.
            cells, rows = (
                [*map(escape_formula, column.categories), ""],
                category_places(sheet, column),
            )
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
