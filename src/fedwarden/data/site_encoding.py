"""What a data set's numbers mean, in a form by which sites and the detector compare it."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from fedwarden.data.labels import numbered, renumbered
from fedwarden.data.schema import CategoryColumn, Column, TableSchema
from fedwarden.wire.encoding import Encoding


def encoding_of(
    schema: TableSchema | None,
    classes: Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
) -> Encoding:
    """A digest of a table's schema, or else the names of the classes, and never the rows.

    Classes that are only the numbers 0, 1, 2 and so on say nothing that could be compared.
    Nor does a setting that is None.
    """
    shared = {
        name: str(list(value) if isinstance(value, tuple) else value)
        for name, value in (settings or {}).items()
        if value is not None
    }
    if schema is None:
        names = tuple(classes or ())
        return Encoding("", () if numbered(names) and not renumbered(names) else names, shared)
    meaning = [schema.kind, *([*map(_meaning, each)] for each in (schema.inputs, schema.labels))]
    return Encoding(hashlib.sha256(json.dumps(meaning).encode()).hexdigest()[:16], (), shared)


def _meaning(column: Column) -> list[object]:
    if isinstance(column, CategoryColumn):
        return [column.name.casefold(), *column.categories]
    fill = column.centre if column.fill is None else column.fill
    # Adding 0.0 makes 1 and 1.0, and -0.0 and 0.0, the same text.
    numbers = [each + 0.0 for each in (column.centre, column.scale, fill)]
    limit = [column.limit + 0.0] if column.limit else []
    return [column.name.casefold(), *numbers, column.flag_missing, *limit]
