"""The options by which `init` and `split` are told what a table holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fedwarden.data import Dataset, is_table, positive_class
from fedwarden.data.positive import with_positive
from fedwarden.data.schema import LOSSES, TargetKind
from fedwarden.data.statistics.plan import SPLIT
from fedwarden.data.texts import listed, normalize_text
from fedwarden.errors import InputError
from fedwarden_cli.terminal import say

if TYPE_CHECKING:
    from fedwarden.data.tables import Spreadsheet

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
    numeric: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="A column of amounts, even if its numbers look like ids or codes. Repeatable.",
        ),
    ] = None
    missing: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=VALUE",
            help="A value that marks a gap in a column, as in creatinine=-999. Repeatable.",
        ),
    ] = None
    positive: Annotated[
        str | None,
        Option(
            metavar="CLASS",
            help="Of two classes, the one that sensitivity describes. For survival, the event.",
            show_default="the evident one, such as yes, true or 1",
        ),
    ] = None
    trusted: Annotated[
        list[str] | None,
        Option(
            metavar="SITE",
            help="In a rehearsal, a site whose rows may form the clean set. Repeatable.",
            show_default="all that agree with the rest",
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

    @property
    def placeholders(self) -> dict[str, list[str]]:
        """For each column, the values that --missing names."""
        found: dict[str, list[str]] = {}
        for given in self.missing or ():
            name, _, value = given.partition("=")
            if not (name and value):
                raise InputError(f"--missing takes COLUMN=VALUE, as in age=-999; got {given!r}.")
            found.setdefault(name, []).append(value)
        return found

    @property
    def hints(self) -> dict[str, Any]:
        """The arguments of `fit_schema` that say how to read the columns."""
        return {
            "ignore": [*filter(None, [self.by]), *(self.ignore or ())],
            "categorical": self.categorical or (),
            "numeric": self.numeric or (),
            "missing": self.placeholders,
        }

    def labels_of(self, sheet: "Spreadsheet") -> list[str]:
        """The label columns as this table spells them."""
        if not self.labels:
            raise sheet.error(f"Name the column to predict with --label: {listed(sheet.names)}.")
        labels = sheet.require(self.labels)
        if self.by and sheet.require([self.by])[0] in labels:
            raise InputError(f"--by and --label both name {self.by!r}.")
        if SPLIT in (normalize_text(name).casefold() for name in (*labels, self.by or "")):
            raise InputError(f"A column {SPLIT!r} marks rows for training and testing: rename it.")
        return labels

    def ordered(self, data: Dataset) -> Dataset:
        """Images or arrays with the class that --positive names as class 1."""
        if self.positive is None:
            return data
        classes = with_positive(data.classes, self.positive)
        return data if classes == data.classes else Dataset(data.x, 1 - data.y, classes)

    def validate_for(self, paths: Sequence[Path]) -> bool:
        """Refuse options that do not suit these files, and return whether they are tables."""
        if paths and all(map(is_table, paths)):
            return True
        if len(paths) > 1:
            raise InputError("Only tables can be given together, one for each site.")
        if any(vars(replace(self, positive=None)).values()):
            raise InputError(
                "--label, --by, --ignore, --categorical, --numeric, --missing, --trusted and "
                "--loss describe a table: give a CSV, TSV or Parquet file, or a workbook."
            )
        return False


def say_positive_class(classes: Sequence[str]) -> None:
    if (name := positive_class(classes)) is not None:
        say(f"The positive class, which sensitivity describes, is {name!r}. --positive chooses it.")
