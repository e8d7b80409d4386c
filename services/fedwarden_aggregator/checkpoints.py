"""Stored models: ordinary safetensors files, with a format version and a checksum."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.numpy
import xxhash
from safetensors import SafetensorError, deserialize

from fedwarden.cluster.folder import Folder, Storage, writing
from fedwarden.errors import FormatError, InputError, check_format
from fedwarden.files import write_atomically
from fedwarden.tensors import BFLOAT16, DTYPES, Arrays

FORMAT_VERSION = 1
_PREFIX = "fedwarden."
_MAX_HEADER_BYTES = 10**8  # As in safetensors itself.
_NAMES = {np.dtype(bool): "BOOL", BFLOAT16: "BF16"}
_DTYPES = {_NAMES.get(each, f"{each.kind.upper()}{8 * each.itemsize}"): each for each in DTYPES}


class DamagedModelError(FormatError):
    """A file is not the model that was written."""


@dataclass(frozen=True)
class Model:
    """A model's tensors, and the names of those that are statistics rather than parameters."""

    arrays: Arrays = field(repr=False)
    buffers: tuple[str, ...] = ()


@dataclass(frozen=True)
class CheckpointMetadata:
    """From a file's header. Only checkpoints that the aggregator wrote have a run and a name."""

    checksum: str
    run: str
    name: str


def save_model(path: Path, model: Model) -> None:
    """Write a model that `safetensors.torch.load_file` accepts."""
    with writing(path):
        write_atomically(path, file_content(model), durable=True)


def file_content(model: Model) -> bytes:
    """What `save_model` writes. One model always gives the same bytes, and so one SHA-256."""
    content = encode_model(model)[0]
    end = _header_end(content)
    # safetensors writes its metadata in a random order.
    header = json.loads(content[8:end])
    header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, memoryview(content)[end:]])


def load_model(path: Path) -> Model:
    """Read and verify a checkpoint, or read any other safetensors file. Names come sorted."""
    return read_model(Folder(Path()), str(path))[0]


def encode_model(model: Model, run: str = "", name: str = "") -> tuple[bytes, str]:
    """The file's content, and its checksum."""
    arrays = {key: np.require(array, requirements="C") for key, array in model.arrays.items()}
    checksum = _checksum(Model(arrays, model.buffers))
    ours = {"format": str(FORMAT_VERSION), "buffers": json.dumps(model.buffers)}
    ours |= {"checksum": checksum, "run": run, "name": name}
    metadata = {_PREFIX + key: value for key, value in ours.items() if value}
    return safetensors.numpy.save(arrays, metadata), checksum


def read_model(storage: Storage, key: str) -> tuple[Model, CheckpointMetadata]:
    with _reading(where := storage.where(key)):
        ours = _our_fields(content := storage.read(key), where)
        arrays = {}
        for name, tensor in sorted(deserialize(content)):  # type: ignore[no-untyped-call]
            if (dtype := _DTYPES.get(tensor["dtype"])) is None:
                raise ValueError(f"{name!r:.200} has the unsupported dtype {tensor['dtype']}")
            arrays[name] = np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])
        model = Model(arrays, tuple(json.loads(ours.get("buffers", "[]"))))
    if ours and ours.get("checksum") != _checksum(model):
        raise DamagedModelError(f"The model {where} is damaged: its checksum does not match.")
    return model, _parse_metadata(ours)


def read_metadata(storage: Storage, key: str) -> CheckpointMetadata:
    """It reads only the header, so the checksum is not verified."""
    with _reading(where := storage.where(key)):
        return _parse_metadata(_our_fields(_header(storage, key), where))


def tensor_names(storage: Storage, key: str) -> frozenset[str]:
    with _reading(storage.where(key)):
        return frozenset(json.loads(_header(storage, key)[8:])) - {"__metadata__"}


def _header(storage: Storage, key: str) -> bytes:
    return storage.read(key, _header_end(storage.read(key, 8)))


@contextmanager
def _reading(where: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read the model {where}: {error.strerror or error}.") from error
    except (SafetensorError, AttributeError, RecursionError, TypeError, ValueError) as error:
        raise DamagedModelError(
            f"The model {where} is damaged or not safetensors: {error}."
        ) from error


def _header_end(start: bytes) -> int:
    size = int.from_bytes(start[:8], "little")
    if not 0 < size <= _MAX_HEADER_BYTES:
        raise ValueError("it has no header")
    return 8 + size


def _our_fields(start: bytes, where: str) -> dict[str, str]:
    """The metadata under our prefix. A file that has any needs a known format version."""
    metadata = json.loads(start[8 : _header_end(start)]).get("__metadata__") or {}
    ours = {k.removeprefix(_PREFIX): v for k, v in metadata.items() if k.startswith(_PREFIX)}
    version = int(ours.get("format", 0))
    if ours and version < 1:
        raise ValueError(f"its metadata lacks a valid {_PREFIX}format")
    check_format(version, FORMAT_VERSION, f"The model {where}")
    return ours


def _parse_metadata(ours: dict[str, str]) -> CheckpointMetadata:
    return CheckpointMetadata(ours.get("checksum", ""), ours.get("run", ""), ours.get("name", ""))


def _checksum(model: Model) -> str:
    digest = xxhash.xxh3_128(json.dumps(model.buffers).encode())
    for name, array in sorted(model.arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
