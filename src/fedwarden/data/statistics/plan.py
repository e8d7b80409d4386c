"""What is known of a table's columns before any row has been read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fedwarden.data.schema import CategoryColumn, TableSchema, TargetKind

MIN_ROWS = 10
"""The fewest rows behind a category of the schema, where no site's own `min_rows` decides."""
SPLIT = "split"
"""The column that marks each row for training or testing."""


@dataclass(frozen=True)
class TablePlan:
    """The columns to read, and what the options of `fedwarden init` say of them."""

    inputs: tuple[str, ...]
    labels: tuple[str, ...]
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    missing: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    kind: TargetKind | None = None
    classes: tuple[str, ...] = ()
    positive: str | None = None
    split: str | None = None

    @classmethod
    def of(cls, schema: TableSchema) -> "TablePlan":
        """The plan by which a table is read as this schema reads it."""
        columns = (*schema.inputs, *schema.labels)
        return cls(
            inputs=tuple(each.name for each in schema.inputs),
            labels=tuple(each.name for each in schema.labels),
            categorical=tuple(each.name for each in columns if isinstance(each, CategoryColumn)),
            numeric=tuple(each.name for each in columns if not isinstance(each, CategoryColumn)),
            missing={each.name: each.missing for each in columns if each.missing},
            kind=schema.kind,
            split=schema.split,
        )
