"""Tables: reading their cells, fitting a schema, and applying one."""

from fedwarden.errors import needs_extra

with needs_extra("tables"):
    from fedwarden.data.tables.encoding import encode_inputs, encode_labels, tested_rows
    from fedwarden.data.tables.fitting import fit_schema
    from fedwarden.data.tables.reader import read_table
    from fedwarden.data.tables.sheet import Spreadsheet
    from fedwarden.data.tables.writer import as_csv, normalized_columns

__all__ = [
    "Spreadsheet",
    "as_csv",
    "encode_inputs",
    "encode_labels",
    "fit_schema",
    "normalized_columns",
    "read_table",
    "tested_rows",
]
