"""How a table becomes numbers. Every site and the detector apply the same schema."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from fedwarden.errors import InputError
from fedwarden.tensors import Array, as_array

TargetKind: TypeAlias = Literal["classes", "numbers", "flags", "survival"]

LOSSES: dict[TargetKind, str] = {
    "classes": "cross-entropy",
    "numbers": "mse",
    "flags": "bce",
    "survival": "cox",
}


@dataclass(frozen=True)
class NumberColumn:
    """One input, (value - centre) / scale.

    A missing cell counts as `fill`, or else as the centre. With `flag_missing`, a second input
    is 1 where the cell was missing. `missing` lists further values that mark a missing cell.
    With a `limit`, the input is clipped to between -limit and limit.
    """

    name: str
    centre: float = 0.0
    scale: float = 1.0
    fill: float | None = None
    flag_missing: bool = False
    missing: tuple[str, ...] = ()
    limit: float | None = None

    def __post_init__(self) -> None:
        if not (all(map(math.isfinite, (self.centre, self.fill or 0))) and 0 < self.scale < np.inf):
            raise InputError(f"The column {self.name!r} needs finite numbers, and a scale above 0.")
        if self.limit is not None and not 0 < self.limit < np.inf:
            raise InputError(f"The limit of the column {self.name!r} must be finite, and above 0.")

    @property
    def features(self) -> tuple[str, ...]:
        return (self.name, f"{self.name} is missing") if self.flag_missing else (self.name,)


@dataclass(frozen=True)
class CategoryColumn:
    """One input for each category: 1 for the row's own, and 0 for the rest or a missing cell.

    Unless it is `complete`, rare categories were left out, and are read as missing cells.
    """

    name: str
    categories: tuple[str, ...]
    missing: tuple[str, ...] = ()
    complete: bool = True

    def __post_init__(self) -> None:
        if not self.categories or len(set(self.categories)) < len(self.categories):
            raise InputError(f"The column {self.name!r} must list its categories, each once.")

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(f"{self.name}={category}" for category in self.categories)


Column: TypeAlias = NumberColumn | CategoryColumn


@dataclass(frozen=True)
class TableSchema:
    """The columns that a model reads and predicts, in order. A table's others are not read.

    | `kind`     | `labels`                       | `y`                                  |
    |------------|--------------------------------|--------------------------------------|
    | "classes"  | one column of categories       | int64, N                             |
    | "numbers"  | numbers                        | float32, N or N x K, scaled          |
    | "flags"    | columns of 0 and 1             | float32, N or N x K                  |
    | "survival" | the event (0 or 1), then time  | float32, N x 2                       |

    Of two classes, the second is the positive one. A survival status may also be two
    categories, of which the second is the event.

    `split` names a column that marks each row "train" or "test". `durations_in_seconds` is false
    in a schema whose scales count whichever unit a Parquet file stores.
    """

    inputs: tuple[Column, ...]
    labels: tuple[Column, ...]
    kind: TargetKind = "classes"
    split: str | None = None
    durations_in_seconds: bool = True

    def __post_init__(self) -> None:
        if self.kind not in get_args(TargetKind):
            raise InputError(f"The kind {self.kind!r} is not one of {list(LOSSES)}.")
        if not self.inputs or not self.labels:
            raise InputError("A table needs a label, and at least one other column as an input.")
        names = [*(column.name for column in (*self.inputs, *self.labels)), self.split]
        if repeated := [name for name, times in Counter(names).items() if times > 1]:
            raise InputError(f"The column {repeated[0]!r} is named twice.")
        categorical = [isinstance(column, CategoryColumn) for column in self.labels]
        if self.kind == "classes" and categorical != [True]:
            raise InputError("Classes are one label column, with its categories.")
        if self.kind == "survival" and len(self.labels) != 2:
            raise InputError("Survival has two label columns: the event, then the time.")
        if self.kind == "survival" and categorical[0] and len(self.labels[0].features) != 2:
            raise InputError("A survival status has two categories: censored, then the event.")
        if self.kind != "classes" and any(categorical[self.kind == "survival" :]):
            raise InputError(f"Labels of the kind {self.kind!r} are numbers, without categories.")

    @property
    def features(self) -> tuple[str, ...]:
        """The name of each of the model's inputs."""
        return tuple(name for column in self.inputs for name in column.features)

    @property
    def classes(self) -> tuple[str, ...]:
        first = self.labels[0]
        return (
            first.categories if self.kind == "classes" and isinstance(first, CategoryColumn) else ()
        )

    @property
    def outputs(self) -> int:
        """How many numbers the model gives for a row."""
        return 1 if self.kind == "survival" else len(self.classes or self.labels)

    @property
    def loss(self) -> str:
        """The built-in loss that suits the labels."""
        return LOSSES[self.kind]

    def in_units(self, outputs: ArrayLike) -> Array:
        """A regression's outputs, or its `y`, in the units of the label columns."""
        labels = [column for column in self.labels if isinstance(column, NumberColumn)]
        if self.kind != "numbers":
            raise InputError(f"Only numbers have units, and these labels are {self.kind}.")
        scales, centres = [each.scale for each in labels], [each.centre for each in labels]
        return np.asarray(as_array(outputs) * np.array(scales) + np.array(centres))
