"""A labelled data set, and the one way in for the files that hold one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedwarden.data import arrays, folder
from fedwarden.data.data_warnings import warn_about
from fedwarden.data.formats import is_table
from fedwarden.data.images import as_samples
from fedwarden.data.labels import as_labels, class_names, numbered
from fedwarden.data.positive import evident_positive, positive_class
from fedwarden.data.preprocessing import ImagePreprocessor
from fedwarden.data.schema import CategoryColumn, Column, TableSchema, TargetKind
from fedwarden.data.schema_file import read_schema
from fedwarden.data.statistics.plan import MIN_ROWS
from fedwarden.errors import InputError, LimitError
from fedwarden.files import expanded
from fedwarden.tensors import Array

if TYPE_CHECKING:
    from fedwarden.data.tables import Spreadsheet


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples as they were stored, their int64 labels, and the name of each label.

    Where the targets are no classes, `y` holds their values. A table also has its `schema`,
    and as `held_out` the rows that its split column marks for testing.
    """

    x: Array = field(repr=False)
    y: Array = field(repr=False)
    classes: tuple[str, ...]
    schema: TableSchema | None = field(default=None, repr=False)
    held_out: "Dataset | None" = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Array) -> "Dataset":
        """The samples at these places, or where this mask is true."""
        return Dataset(self.x[rows], self.y[rows], self.classes, self.schema)

    def without_gaps(self) -> "Dataset":
        """Drop the numbered classes that have no samples. Only for a federation's whole data."""
        if self.schema or not self.classes or not numbered(self.classes):
            return self
        present, y = np.unique(self.y, return_inverse=True)
        return Dataset(self.x, y.astype(np.int64), tuple(self.classes[each] for each in present))


def load_dataset(
    path: str | PathLike[str],
    *,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    size: tuple[int, int] | None = None,
    channels: int | None = None,
    label: str | Sequence[str] | None = None,
    ignore: str | Sequence[str] = (),
    schema: TableSchema | str | PathLike[str] | None = None,
    as_classes: bool = True,
    bit_depth: int | None = None,
    categorical: str | Sequence[str] = (),
    numeric: str | Sequence[str] = (),
    missing: Mapping[str, str | float | Sequence[str | float]] | None = None,
    positive: str | None = None,
) -> Dataset:
    """Read a table, an `.npz` file, a folder with a subfolder for each class, or IDX files.

    A `DataWarning` names whatever is left out or changed.

    Args:
        split: "train" or "test", where the path holds both. A single set ignores it.
        classes: The order of the labels, which matters at a site that lacks some classes.
            Of two classes, the second is the positive one.
        size: The height and width to which images are resized.
        channels: 1 makes images grey, and 3 colour.
        label: A table's column or columns to predict. Its other columns are the inputs,
            unscaled, with the categories that this one file has.
        ignore: A table's columns that are no inputs.
        schema: In place of `label` and `ignore`, a schema or its file, so that every site
            encodes and scales its table alike.
        as_classes: False keeps the `y` of an `.npz` file as it is stored, for a regression,
            a segmentation or the like. A table's schema says this itself.
        bit_depth: How many bits of 16-bit images are in use. They become floats from 0 to 1.
        categorical: With `label`, the columns that hold codes, whatever they look like.
        numeric: With `label`, the columns that hold amounts, whatever they look like.
        missing: With `label`, the values that mark a gap in a column, as in `{"age": -999}`.
        positive: With `label`, which of two classes is class 1, or which status is the event.
    """
    source, split = expanded(path), split or "train"
    hints = {
        "categorical": _names(categorical),
        "numeric": _names(numeric),
        "missing": {
            name: np.ravel(each).astype(str).tolist() for name, each in (missing or {}).items()
        },
        "positive": positive,
    }
    if (given := [key for key, value in hints.items() if value]) and (schema or not label):
        raise InputError(f"`{given[0]}` describes a table's columns: give `label`, and no schema.")
    if is_table(source):
        labels, ignore = _names(label), _names(ignore)
        with _within_memory(source):
            if schema is None:
                return encode_table(*_fitted(source, labels, ignore, classes, hints), split)
            schema = schema if isinstance(schema, TableSchema) else read_schema(schema)
            _require_agreement(schema, classes, labels, ignore)
            return encode_table(_read(source, schema, schema.labels), schema, split)
    if label or ignore or schema:
        raise InputError(f"{source} is not a table, so it takes no label, ignore or schema.")
    with _within_memory(source), _naming(source):
        if source.is_dir() and not arrays.holds_idx(source):
            x, y, stored = folder.read_folder(source, split, size, channels, bit_depth, classes)
            return _checked(x, *_classes(y, stored, classes))
        x, y, stored = (arrays.read_idx if source.is_dir() else arrays.read_npz)(source, split)
        if as_classes or source.is_dir():
            data = _checked(x, *_classes(y, stored, classes))
        else:
            data = _checked(x, _values(y), class_names(classes or stored or ()))
        preprocessed = ImagePreprocessor(size, channels, bit_depth).array(data.x, source)
        masks = preprocessed is not data.x and data.y.ndim > 2
        if masks and size and not set(size) <= set(data.y.shape[1:]):
            raise InputError(
                f"Its targets have the shape {data.y.shape}, and cannot be resized with the images."
            )
        return replace(data, x=preprocessed)


@contextmanager
def _naming(source: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{source}: {error}") from error
    except OSError as error:
        culprit = error.filename or source
        raise InputError(f"{culprit} cannot be read: {error.strerror or error}.") from error


@contextmanager
def _within_memory(source: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        raise LimitError(
            f"{source}: Memory ran out{detail}. Data is read whole: use fewer or smaller samples, "
            "or give the process more memory."
        ) from error


def load_inputs(path: str | PathLike[str], schema: TableSchema | str | PathLike[str]) -> Array:
    """A model's inputs for every row of a table, which needs no labels."""
    from fedwarden.data import tables

    schema = schema if isinstance(schema, TableSchema) else read_schema(schema)
    with _within_memory(source := expanded(path)):
        return tables.encode_inputs(_read(source, schema), schema)


def _names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def _read(source: Path, schema: TableSchema, labels: Sequence[Column] = ()) -> "Spreadsheet":
    from fedwarden.data import tables

    names = [column.name for column in (*labels, *schema.inputs)]
    return tables.read_table(source, names, in_seconds=schema.durations_in_seconds)


def _fitted(
    source: Path,
    labels: Sequence[str],
    ignore: Sequence[str],
    classes: Sequence[str] | None,
    hints: Mapping[str, Any],
) -> tuple["Spreadsheet", TableSchema]:
    """A table, and the unscaled schema of that one file."""
    from fedwarden.data import tables

    if not labels:
        raise InputError(
            f"{source} is a table: name its schema file, which `fedwarden init` and "
            "`fedwarden split` write, or in Python its `label` column."
        )
    sheet = tables.read_table(source, [*labels, *ignore])
    kind: TargetKind | None = "classes" if classes else None
    schema = tables.fit_schema([sheet], labels, ignore=ignore, kind=kind, scaled=False, **hints)
    if classes:
        label = schema.labels[0]
        named = CategoryColumn(label.name, class_names(classes), label.missing)
        if hints["positive"] not in (None, positive_class(named.categories)):
            raise InputError("`positive` must be the second of two `classes`.")
        schema = replace(schema, labels=(named,))
    elif len(schema.classes) == 2 and not (hints["positive"] or evident_positive(schema.classes)):
        what = "Without `positive`, the positive class is the second of"
        warn_about(source, what, schema.classes)
    return sheet, schema


def encode_table(
    sheet: "Spreadsheet", schema: TableSchema, split: str = "train", min_rows: int = MIN_ROWS
) -> Dataset:
    """A class that the schema lacks is left out if it has fewer than `min_rows` training rows."""
    from fedwarden.data import tables

    sheet.require([column.name for column in (*schema.labels, *schema.inputs)])
    sheet = tables.without_rare_classes(sheet, schema, min_rows)
    x, y = tables.encode_inputs(sheet, schema), tables.encode_labels(sheet, schema)
    data = Dataset(x, y, schema.classes, schema)
    if (tested := tables.tested_rows(sheet, schema.split)) is None:
        return data
    train, test = data.take(~tested), data.take(tested)
    parts = {"train": replace(train, held_out=test if len(test) else None), "test": test}
    if not len(parts.get(split, ())):
        raise sheet.error(f"Its column {schema.split!r} marks no row as {split!r}.")
    return parts[split]


def _require_agreement(
    schema: TableSchema, classes: Sequence[str] | None, labels: Sequence[str], ignore: Sequence[str]
) -> None:
    own = [column.name for column in schema.labels]
    if labels and set(labels) != set(own):
        raise InputError(f"The schema's label is {own}, not {list(labels)}.")
    if used := [column.name for column in schema.inputs if column.name in ignore]:
        raise InputError(
            f"The column {used[0]!r} cannot be ignored: the schema has it as an input."
        )
    if classes and class_names(classes) != schema.classes:
        raise InputError(
            f"The schema has the classes {list(schema.classes[:10])}, not {list(classes[:10])}: "
            "with a schema, leave `classes` out."
        )


def _classes(
    y: Array, stored: Sequence[str] | None, classes: Sequence[str] | None
) -> tuple[Array, tuple[str, ...]]:
    y, names = as_labels(y, classes if stored is None else stored)
    if stored is not None and classes is not None:
        return as_labels(np.array(names, dtype=object)[y], classes)
    return y, names


def _values(y: Array) -> Array:
    if y.ndim == 0 or y.dtype.kind not in "biuf":
        raise InputError(f"The targets must be numbers, one row a sample; got {y.dtype} {y.shape}.")
    _require_finite(y, "The target of sample")
    return y


def _checked(x: Array, y: Array, classes: tuple[str, ...]) -> Dataset:
    x = as_samples(x)
    if len(x) != len(y):
        raise InputError(f"There are {len(x)} samples but {len(y)} labels.")
    if x.size == 0:
        raise InputError("There are no samples.")
    _require_finite(x, "Sample")
    return Dataset(x, y, classes)


def _require_finite(values: Array, what: str) -> None:
    if (
        values.dtype.kind == "f"
        and values.size
        and not np.isfinite([values.min(), values.max()]).all()
    ):
        first = next(index for index, each in enumerate(values) if not np.isfinite(each).all())
        raise InputError(f"{what} {first} holds NaN or infinity.")
