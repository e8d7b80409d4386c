"""A labelled data set, and the one way in for the files that hold one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np

from fedwarden.data import arrays, folder
from fedwarden.data.images import as_samples
from fedwarden.data.labels import as_labels, numbered
from fedwarden.errors import InputError
from fedwarden.tensors import Array


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples as they were stored, their int64 labels, and the name of each label."""

    x: Array = field(repr=False)
    y: Array = field(repr=False)
    classes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.y)

    def without_gaps(self) -> "Dataset":
        """Less the numbered classes that have no samples. Only for a federation's whole data."""
        if not numbered(self.classes):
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
) -> Dataset:
    """Read an `.npz` file, a folder with a subfolder of images for each class, or IDX files.

    `split` picks "train" or "test" where the path holds both; a path with a single set ignores
    it. `classes` fixes the order of the labels, which matters at a site that lacks some classes.
    `size` is the height and width to which the images of a folder are resized, and `channels`
    makes them all grey (1) or colour (3).
    """
    source = Path(path).expanduser()
    try:
        x, y, stored = _read(source, split, size, channels)
        return _checked(x, y, stored, classes)
    except InputError as error:
        raise type(error)(f"{source}: {error}") from error
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror or error}.") from error


def _read(
    source: Path, split: str | None, size: tuple[int, int] | None, channels: int | None
) -> arrays.Stored:
    if not source.is_dir():
        return arrays.read_npz(source, split or "train")
    if arrays.holds_idx(source):
        return arrays.read_idx(source, split or "train")
    return folder.read_folder(source, split or "train", size, channels)


def _checked(
    x: Array, y: Array, stored: Sequence[str] | None, classes: Sequence[str] | None
) -> Dataset:
    x = as_samples(x)
    y, names = as_labels(y, classes if stored is None else stored)
    if stored is not None and classes is not None:
        y, names = as_labels(np.array(names, dtype=object)[y], classes)
    if len(x) != len(y):
        raise InputError(f"There are {len(x)} samples but {len(y)} labels.")
    if x.size == 0:
        raise InputError("There are no samples.")
    if x.dtype.kind == "f" and not np.isfinite([x.min(), x.max()]).all():
        first = next(index for index, sample in enumerate(x) if not np.isfinite(sample).all())
        raise InputError(f"Sample {first} holds NaN or infinity.")
    return Dataset(x, y, names)
