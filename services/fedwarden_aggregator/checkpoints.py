"""Models on disk: ordinary safetensors files, with a format version and a checksum."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash
from safetensors import SafetensorError, safe_open

from fedwarden.errors import FormatError, InputError, check_format
from fedwarden.tensors import Arrays, as_arrays
from fedwarden_aggregator.disk import replace_durably

FORMAT_VERSION = 1
_PREFIX = "fedwarden."


class DamagedModelError(FormatError):
    """A file is not the model that was written."""


@dataclass(frozen=True)
class Model:
    """A model's tensors, and the names of those that are statistics rather than parameters."""

    arrays: Arrays = field(repr=False)
    buffers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Label:
    """What a file says of itself. Only the files of a state folder have a run and a name."""

    checksum: str
    run: str
    name: str


def save_model(path: Path, model: Model, *, run: str = "", name: str = "") -> str:
    """Write a model that `safetensors.torch.load_file` accepts, and return its checksum."""
    arrays = {key: np.require(array, requirements="C") for key, array in model.arrays.items()}
    checksum = _checksum(Model(arrays, model.buffers))
    ours = {"format": str(FORMAT_VERSION), "buffers": json.dumps(model.buffers)}
    ours |= {"checksum": checksum, "run": run, "name": name}
    metadata = {_PREFIX + key: value for key, value in ours.items() if value}
    replace_durably(path, safetensors.numpy.save(arrays, metadata))
    return checksum


def load_model(path: Path) -> Model:
    """Read and verify a checkpoint, or read any other safetensors file. Names come sorted."""
    with _opened(path) as (file, ours):
        arrays = as_arrays({name: file.get_tensor(name) for name in sorted(file.keys())})
        model = Model(arrays, tuple(json.loads(ours.get("buffers", "[]"))))
    if ours and ours.get("checksum") != _checksum(model):
        raise DamagedModelError(f"The model {path} is damaged: its checksum does not match.")
    return model


def label_of(path: Path) -> Label:
    """It reads no tensor, and so verifies none."""
    with _opened(path) as (_, ours):
        return Label(ours.get("checksum", ""), ours.get("run", ""), ours.get("name", ""))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, str]]]:
    """The file, and our part of its metadata. With any such part, it needs a known version."""
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = (file.metadata() or {}).items()
            ours = {k.removeprefix(_PREFIX): v for k, v in metadata if k.startswith(_PREFIX)}
            version = int(ours.get("format", 0))
            if ours and version < 1:
                raise ValueError(f"its metadata lacks a valid {_PREFIX}format")
            check_format(version, FORMAT_VERSION, f"The model {path}")
            yield file, ours
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error}.") from error
    except (SafetensorError, TypeError, ValueError) as error:
        raise DamagedModelError(
            f"The model {path} is damaged or not safetensors: {error}."
        ) from error


def _checksum(model: Model) -> str:
    digest = xxhash.xxh3_128(json.dumps(model.buffers).encode())
    for name, array in sorted(model.arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
