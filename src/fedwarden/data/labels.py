"""Labels in any usual form, brought to class numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from fedwarden.errors import InputError, LimitError
from fedwarden.tensors import Array

MAX_CLASSES = 1_000_000
_MISSING = ("", "nan", "NaN", "<NA>")
"""What a missing label becomes when a column is saved as text."""


def as_labels(y: ArrayLike, classes: Iterable[str] | None = None) -> tuple[Array, tuple[str, ...]]:
    """Return int64 class numbers, and the name of each class.

    Labels are whole numbers of any type, class names or one-hot rows, flat or as a column.
    `classes` fixes the classes and their order. Without it names are sorted, and numbers
    (also when written as text) name themselves. Where the classes are numbers too, such as
    3, 5 and 7, a label may be one of those or its place in the list.
    """
    labels = _flat(np.asarray(y))
    names = None if classes is None else class_names(classes)
    if labels.dtype.kind in "USOT":
        return _from_names(labels, names)
    return _from_numbers(labels, names)


def class_names(classes: Iterable[object]) -> tuple[str, ...]:
    """Check a list of class names, and spell each as labels are spelt."""
    if isinstance(classes, str):
        raise InputError(f"Give a list of class names, not the single text {classes!r}.")
    names = tuple(map(_text, classes))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The class {repeated[0]!r} is listed twice.")
    return names


def numbered(names: Iterable[str]) -> bool:
    """Whether all are whole numbers, such as "7" or "7.0"."""
    return all(re.fullmatch(r"\d+(\.0*)?", name) for name in names)


def renumbered(names: Sequence[str]) -> bool:
    """Whether the names are numbers, but not their own places 0, 1, 2 and so on."""
    return numbered(names) and any(float(name) != place for place, name in enumerate(names))


def _text(name: object) -> str:
    # macOS stores the accents of folder names decomposed.
    text = name.decode(errors="backslashreplace") if isinstance(name, bytes) else str(name)
    return unicodedata.normalize("NFC", text).strip()


def _flat(labels: Array) -> Array:
    if labels.ndim == 1:
        return labels
    if labels.ndim == 2 and labels.shape[1] == 1:
        return labels[:, 0]
    rows = labels.ndim == 2 and labels.size > 0 and labels.dtype.kind in "biuf"
    if rows and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        return np.asarray(labels.argmax(axis=1))
    raise InputError(f"Labels must be N, N x 1 or one-hot rows; got the shape {labels.shape}.")


def _from_names(labels: Array, names: Sequence[str] | None) -> tuple[Array, tuple[str, ...]]:
    texts = list(map(_text, labels.tolist()))
    found = sorted(set(texts))
    if not set(found) <= set(names or ()) and numbered(found):
        return _from_numbers(np.array([float(text) for text in texts]), names)
    if names is None and (missing := [text for text in _MISSING if text in found]):
        raise InputError(
            f"The label of sample {texts.index(missing[0])} is missing: it reads {missing[0]!r}. "
            "If that is a class, list the classes."
        )
    names = found if names is None else names
    numbers = {name: number for number, name in enumerate(names)}
    if unknown := [text for text in found if text not in numbers]:
        raise InputError(
            f"The label {unknown[0]!r} is not one of the {len(names)} classes, "
            f"which begin {list(names[:10])}."
        )
    return np.array([numbers[text] for text in texts], dtype=np.int64), tuple(names)


def _from_numbers(labels: Array, names: Sequence[str] | None) -> tuple[Array, tuple[str, ...]]:
    if labels.dtype.kind not in "biuf":
        raise InputError(f"Labels must be whole numbers or class names; got {labels.dtype}.")
    values = labels.astype(np.float64)
    if (
        bad := np.flatnonzero(~np.isfinite(values) | (values < 0) | (values != np.rint(values)))
    ).size:
        raise InputError(
            f"The label {labels[bad[0]]} of sample {bad[0]} is not a whole number from 0 up."
        )
    if names and renumbered(names):
        values = _places(values, names)
    count = int(values.max(initial=-1)) + 1
    if count > MAX_CLASSES:
        raise LimitError(f"The label {count - 1} is past the limit of {MAX_CLASSES} classes.")
    if names is None:
        names = [str(number) for number in range(count)]
    if count > len(names):
        raise InputError(
            f"The label {count - 1} has no class: {len(names)} classes are named, numbered from 0."
        )
    return values.astype(np.int64), tuple(names)


def _places(values: Array, names: Sequence[str]) -> Array:
    """Labels that are the numbers by which the classes are named, as places in their list."""
    places = {float(name): place for place, name in enumerate(names)}
    found, rows = np.unique(values, return_inverse=True)
    unknown = [value for value in found.tolist() if value not in places]
    may_be_places = found.max(initial=0) < len(names)
    if unknown and may_be_places:
        return values
    if unknown:
        raise InputError(
            f"The label {unknown[0]:.0f} is not one of the {len(names)} classes, "
            f"which begin {list(names[:10])}."
        )
    named = np.array([places[value] for value in found.tolist()])[rows]
    if may_be_places and not np.array_equal(named, values):
        raise InputError(
            f"The labels could be the classes {list(names[:10])} or places in that list: "
            "save them as text, spelt as the classes are."
        )
    return np.asarray(named)
