"""Tables: reading their cells, fitting a schema, and applying one."""

from fedwarden.errors import needs_extra

with needs_extra("tables"):
    from fedwarden.data.tables.column_types import read_typed
    from fedwarden.data.tables.encoding import (
        encode_inputs,
        encode_labels,
        tested_rows,
        training_rows,
        without_rare_classes,
    )
    from fedwarden.data.tables.fitting import fit_schema, plan_table
    from fedwarden.data.tables.reader import read_header, read_table
    from fedwarden.data.tables.sheet import Spreadsheet
    from fedwarden.data.tables.writer import as_csv, normalized_columns

__all__ = [
    "Spreadsheet",
    "as_csv",
    "encode_inputs",
    "encode_labels",
    "fit_schema",
    "normalized_columns",
    "plan_table",
    "read_header",
    "read_table",
    "read_typed",
    "tested_rows",
    "training_rows",
    "without_rare_classes",
]
