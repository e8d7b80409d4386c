"""A digest of what a data set's numbers mean, by which two sites' encodings are compared."""

import hashlib
import json
from collections.abc import Sequence

from fedwarden.data.labels import numbered, renumbered
from fedwarden.data.schema import CategoryColumn, Column, TableSchema


def encoding_fingerprint(schema: TableSchema | None, classes: Sequence[str] = ()) -> str:
    """16 hex digits that are equal where inputs and targets mean the same, on any machine.

    They cover a table's schema, or else the class names in their order, and never the rows.
    The result is empty where there is nothing to compare: no schema, and classes that are only
    the numbers 0, 1, 2 and so on, of which a site may lack the last.
    """
    meaning: list[object]
    if schema is not None:
        meaning = [
            schema.kind,
            *([*map(_meaning, each)] for each in (schema.inputs, schema.labels)),
        ]
    elif numbered(classes) and not renumbered(classes):
        return ""
    else:
        meaning = list(classes)
    return hashlib.sha256(json.dumps(meaning).encode()).hexdigest()[:16]


def _meaning(column: Column) -> list[object]:
    if isinstance(column, CategoryColumn):
        return [column.name.casefold(), *column.categories]
    fill = column.centre if column.fill is None else column.fill
    # Adding 0.0 makes 1 and 1.0, and -0.0 and 0.0, the same text.
    numbers = [each + 0.0 for each in (column.centre, column.scale, fill)]
    return [column.name.casefold(), *numbers, column.flag_missing]
