"""Data sets stored as whole arrays: NumPy's `.npz`, and IDX as MNIST and its relatives use it."""

import gzip
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from fedwarden.data.data_warnings import warn_about
from fedwarden.data.formats import SPLITS
from fedwarden.data.labels import as_labels, numbered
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
            return _read_split(archive, path, split.lower())
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"It is not an .npz file, or it is damaged ({error}).") from error


def _read_split(archive: NpzFile, path: Path, split: str) -> Stored:
    names = {name.lower(): name for name in archive.files}
    dotted = [name for name in archive.files if "." in name]
    # `x.input_ids` and its like stand together for `x`.
    names = {(stem := name.partition(".")[0]).lower(): f"{stem}." for name in dotted} | names
    pairs = {
        end: (names[f"x{end}"], names[f"y{end}"])
        for end in ("", *(f"_{each}" for each in (split, *SPLITS)))
        if f"x{end}" in names and f"y{end}" in names
    }
    # Where `x` is there too, it is what is trained on.
    chosen = "" if "x" in names and (split == "train" or f"x_{split}" not in names) else f"_{split}"
    if chosen not in pairs:
        raise InputError(
            f"It must hold the arrays 'x' and 'y', or 'x_{split}' and 'y_{split}'; "
            f"it holds {archive.files}."
        )
    known = {names.get("classes"), *chain(*pairs.values())}
    known |= {name for name in dotted if f"{name.partition('.')[0]}." in known}
    warn_about(
        path, "These arrays are not read", [name for name in archive.files if name not in known]
    )
    inputs, targets = pairs[chosen]
    x = _named(archive, inputs) if inputs.endswith(".") else _member(archive, inputs)
    y = _member(archive, targets)
    if "classes" in names:
        return x, y, _member(archive, names["classes"]).ravel().tolist()
    if y.dtype.kind not in "US" or len(pairs) == 1 or numbered(as_labels(y)[1]):
        return x, y, None
    # A split that lacks a class must number the others as the rest of the file does.
    labels = np.concatenate([_member(archive, name).ravel() for _, name in pairs.values()])
    return x, y, as_labels(labels)[1]


def _named(archive: NpzFile, prefix: str) -> Array:
    """A model's keyword arguments as the fields of one array, whose rows are still the samples."""
    parts = {
        name.removeprefix(prefix): _member(archive, name)
        for name in archive.files
        if name.startswith(prefix)
    }
    if "" in parts or len(rows := {each.shape[:1] for each in parts.values()}) > 1 or () in rows:
        shapes = {prefix + name: each.shape for name, each in parts.items()}
        raise InputError(f"Each input needs a name and a row for every sample; got {shapes}.")
    x = np.empty(rows.pop(), [(name, each.dtype, each.shape[1:]) for name, each in parts.items()])
    for name, each in parts.items():
        x[name] = each
    return x


def _member(archive: NpzFile, name: str) -> Array:
    try:
        return np.asarray(archive[name])
    except ValueError as error:
        if not _holds_objects(archive, name):
            raise InputError(f"The array {name!r} is damaged ({error}).") from error
        raise InputError(
            f"The array {name!r} cannot be read. Arrays must hold numbers or text: "
            "Python objects are never unpickled, so save names with `.astype(str)`."
        ) from error


def _holds_objects(archive: NpzFile, name: str) -> bool:
    """Whether the array's header declares Python objects. No more of it is read."""
    assert archive.zip is not None  # It is None only once the archive is closed.
    member = f"{name}.npy" if f"{name}.npy" in archive.zip.namelist() else name
    with archive.zip.open(member) as file, suppress(ValueError):
        short = npy.read_magic(file) == (1, 0)  # Later versions have a longer length field.
        _, _, dtype = (npy.read_array_header_1_0 if short else npy.read_array_header_2_0)(file)
        return dtype.hasobject
    return False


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
