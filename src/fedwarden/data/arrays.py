"""Data sets stored as whole arrays: NumPy's `.npz`, and IDX as MNIST and its relatives use it."""

import gzip
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.lib.npyio import NpzFile

from fedwarden.errors import InputError
from fedwarden.tensors import Array

Stored: TypeAlias = tuple[Array, Array, Sequence[str] | None]
"""Samples, labels and class names, as a file has them."""

_IDX_PREFIXES = {"train": "train", "test": "t10k"}
_IDX_BYTES = b"\x00\x00\x08"


def read_npz(path: Path, split: str) -> Stored:
    """Read `x`, `y` and `classes`, or `x_train` and the like where a file holds several splits."""
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            names = {name.lower(): name for name in archive.files}
            suffix = "" if "x" in names else f"_{split}"
            if f"x{suffix}" not in names or f"y{suffix}" not in names:
                raise InputError(
                    f"It must hold the arrays 'x' and 'y', or 'x_{split}' and 'y_{split}'; "
                    f"it holds {archive.files}."
                )
            x, y = (_member(archive, names[name + suffix]) for name in "xy")
            if "classes" not in names:
                return x, y, None
            return x, y, _member(archive, names["classes"]).ravel().tolist()
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"It is not an .npz file, or it is damaged ({error}).") from error


def _member(archive: NpzFile, name: str) -> Array:
    try:
        return np.asarray(archive[name])
    except (ValueError, MemoryError) as error:
        raise InputError(
            f"The array {name!r} cannot be read ({error}). Arrays must hold numbers or text: "
            "Python objects are never unpickled, so save names with `.astype(str)`."
        ) from error


def holds_idx(folder: Path) -> bool:
    return any(folder.glob("*-images?idx3-ubyte*"))


def read_idx(folder: Path, split: str) -> Stored:
    """Read one split of a folder of IDX files, gzipped or not."""
    if split not in _IDX_PREFIXES:
        raise InputError(f"IDX files have the splits 'train' and 'test', not {split!r}.")
    prefix = _IDX_PREFIXES[split]
    return _idx(folder, f"{prefix}-images", 3), _idx(folder, f"{prefix}-labels", 1), None


def _idx(folder: Path, stem: str, axes: int) -> Array:
    paths = sorted(path for path in folder.glob(f"{stem}?idx{axes}-ubyte*") if path.is_file())
    if not paths:
        raise InputError(f"The file {stem}-idx{axes}-ubyte is missing.")
    path = paths[0]
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if data[:4] != _IDX_BYTES + bytes([axes]):
            raise ValueError("its header is wrong")
        shape = np.frombuffer(data, ">u4", count=axes, offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + 4 * axes).reshape(shape).copy()
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path.name} is not an IDX file of bytes ({error}).") from error
