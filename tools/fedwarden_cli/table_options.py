"""The options by which `init` and `split` are told what a table holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from fedwarden.data import is_table
from fedwarden.data.schema import LOSSES, TargetKind
from fedwarden.errors import InputError

_KINDS = {loss: kind for kind, loss in LOSSES.items()}


@dataclass(frozen=True)
class ColumnRoles:
    """What the user says of a table's columns."""

    labels: Annotated[
        list[str] | None,
        Option(
            "--label", metavar="COLUMN", help="A table's column to predict. Repeat it for several."
        ),
    ] = None
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Make one site for each value of this column.")
    ] = None
    ignore: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A column to leave out, such as an id. Repeatable."),
    ] = None
    categorical: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="A column to one-hot encode, even if it holds numbers. Repeatable.",
        ),
    ] = None
    loss: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help=f"The loss, which sets the type of a table's labels: {', '.join(_KINDS)}.",
            show_default="inferred from the labels",
        ),
    ] = None

    @property
    def kind(self) -> TargetKind | None:
        if self.loss and self.loss not in _KINDS:
            raise InputError(f"--loss must be one of {', '.join(_KINDS)}; got {self.loss!r}.")
        return _KINDS[self.loss] if self.loss else None

    def validate_for(self, paths: Sequence[Path]) -> bool:
        """Refuse options that do not suit these files, and return whether they are tables."""
        if paths and all(map(is_table, paths)):
            return True
        if len(paths) > 1:
            raise InputError("Only tables can be given together, one for each site.")
        if any(vars(self).values()):
            raise InputError(
                "--label, --by, --ignore, --categorical and --loss describe a table: "
                "give a CSV, TSV or Parquet file."
            )
        return False
