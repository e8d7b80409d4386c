"""A table's cells as text, whichever format held them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from fedwarden.data.tables.patterns import marks_shown
from fedwarden.data.texts import listed, normalize_text
from fedwarden.errors import InputError
from fedwarden.tensors import Array

UNNAMED = "(unnamed)"
"""The name of a first column that has none in the header."""


def escape_formula(text: str) -> str:
    """Text that a spreadsheet would not take for a formula."""
    return f"'{text}" if re.match(r"[-+=@]", text) and not text[1:].isdecimal() else text


@dataclass(frozen=True, eq=False)
class Spreadsheet:
    """Trimmed cells under their columns' names, with the number of each row in the file."""

    path: Path
    names: tuple[str, ...]
    columns: Sequence[pa.Array | None]
    """None stands for a Parquet column of lists or the like."""
    rows: Array
    delimiter: str | None = None
    numbers: dict[str, Array] = field(default_factory=dict, init=False, repr=False)
    """The columns that `read_numbers` has parsed. A changed copy of the sheet starts without."""

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that the file's columns of numbers show beyond doubt."""
        return {mark for each in self.columns if each is not None for mark in marks_shown(each)}

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        """Where the columns are, by their names without case."""
        places: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            places.setdefault(name.casefold(), []).append(at)
        return places

    def find(self, name: str) -> str | None:
        """The column as this file spells it. Case counts only where it tells two apart."""
        name = normalize_text(name)
        alike = {self.names[at] for at in self._places.get(name.casefold(), ())}
        return name if name in alike else alike.pop() if len(alike) == 1 else None

    def require(self, names: Sequence[str]) -> list[str]:
        """The columns as this file spells them, or an error that names all that it lacks."""
        found = [self.find(name) for name in names]
        if lacking := [name for name, each in zip(names, found, strict=True) if each is None]:
            others = [name for name in self.names if name not in found]
            close = get_close_matches(lacking[0], others, n=1)
            hint = f"Is it {close[0]!r}?" if close else f"Its columns are {listed(self.names)}."
            raise self.error(f"It has no column {listed(lacking)}. {hint}")
        if len(set(found)) < len(set(map(normalize_text, names))):
            twice = next(each for each in found if found.count(each) > 1)
            raise self.error(f"It has only {twice!r} of several columns that differ in case.")
        return [each for each in found if each is not None]

    def place(self, name: str) -> int:
        own = self.find(name) or self.require([name])[0]
        at, *others = (at for at in self._places[own.casefold()] if self.names[at] == own)
        if others:
            raise self.error(f"It has more than one column {own!r}: rename or remove the others.")
        return at

    def cells(self, name: str) -> pa.Array:
        if (column := self.columns[self.place(name)]) is None:
            raise self.error(f"The column {name!r} holds neither numbers nor text: ignore it.")
        return column

    def take(self, places: Array) -> "Spreadsheet":
        columns = [None if each is None else each.take(places) for each in self.columns]
        return replace(self, columns=columns, rows=self.rows[places])

    def error(self, message: str) -> InputError:
        return InputError(f"{self.path}: {message}")

    def cell_error(self, name: str, place: int, message: str) -> InputError:
        """An error about one cell. The message goes on from its value."""
        cell = self.cells(name)[place].as_py()
        held = f"holds {cell[:60]!r}" if cell else "is empty"
        return self.error(f"In row {self.rows[place]}, the column {name!r} {held}{message}")
