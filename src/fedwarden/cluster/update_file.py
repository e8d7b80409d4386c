"""The format of a stored update, which is the same on a disk and in a bucket.

    tensors    one block of `PayloadLayout`, so that a file can be mapped without a copy
    checksums  the XXH3-64 of each frame of the block, so that a range can be checked alone
    manifest   a serialized `fedwarden.v1.Manifest`
    metadata   the rest of the `UpdateInfo`, as JSON
    footer     see `_FOOTER`

A frame is 32 KiB, and numbers are little-endian. Frame i's checksum is seeded with seed + i, and
each file has a random seed. So a frame fails if it is damaged, out of place or from another file:
a merge reads the very bytes that the review read.
"""

import json
import secrets
import struct
import sys
from dataclasses import asdict, dataclass, field
from typing import IO

from google.protobuf.message import DecodeError
from xxhash import xxh3_64_intdigest

from fedwarden.cluster.folder import Storage
from fedwarden.errors import check_format
from fedwarden.tensors import Array
from fedwarden.v1.tensor_pb2 import Manifest
from fedwarden.verdicts import Reason
from fedwarden.wire.site_metrics import Metrics
from fedwarden.wire.tensors import PayloadLayout

FORMAT_VERSION = 2
FRAME_BYTES = 2**15
CHECKSUM_BYTES = 8
_MAGIC = b"fwupdate"
_FOOTER = struct.Struct("<IIQQI8s")
"""The manifest's size, the metadata's size, the seed, a checksum of both, version and magic."""
_FIRST_READ_BYTES = 2**15
"""Usually enough for the manifest, the metadata and the footer, which saves a request."""


@dataclass(frozen=True)
class UpdateInfo:
    """An update without its tensors' values. One with a fault has no tensors."""

    task_id: str
    client_id: str
    num_examples: int
    manifest: Manifest
    fault: Reason | None = None
    metrics: Metrics = field(default_factory=dict)


class UpdateWriter:
    """Takes the block of tensors in pieces of any size, and then appends the rest of the file."""

    def __init__(self, file: IO[bytes], info: UpdateInfo) -> None:
        self._file, self._info = file, info
        self._seed = secrets.randbits(64)
        self._checksums, self._unhashed = bytearray(), bytearray()

    def write(self, data: bytes | memoryview) -> None:
        view = memoryview(data)
        missing = -len(self._unhashed) % FRAME_BYTES
        self._unhashed += view[:missing]
        if rest := view[missing:]:
            whole = len(rest) - len(rest) % FRAME_BYTES
            self._hash(memoryview(self._unhashed))
            self._hash(rest[:whole])
            self._unhashed = bytearray(rest[whole:])
        self._file.write(data)

    def finish(self) -> None:
        self._hash(memoryview(self._unhashed))
        info = self._info
        manifest = info.manifest.SerializeToString()
        metadata = json.dumps(
            {
                "task_id": info.task_id,
                "client_id": info.client_id,
                "num_examples": info.num_examples,
                "fault": asdict(info.fault) if info.fault else None,
                "metrics": dict(info.metrics),
            }
        ).encode()
        checksum = xxh3_64_intdigest(manifest + metadata, self._seed)
        footer = len(manifest), len(metadata), self._seed, checksum, FORMAT_VERSION, _MAGIC
        self._file.write(self._checksums + manifest + metadata + _FOOTER.pack(*footer))
        self._file.flush()

    def _hash(self, frames: memoryview) -> None:
        self._checksums += _checksums(frames, self._seed + len(self._checksums) // CHECKSUM_BYTES)


def read_info(storage: Storage, key: str) -> tuple[UpdateInfo, PayloadLayout, int]:
    """An update's info, layout and seed, from the file's end. Damage there is a `ValueError`."""
    size = storage.size(key)
    tail = bytes(storage.ranges(key, [(max(0, size - _FIRST_READ_BYTES), size)])[0])
    if len(tail) < _FOOTER.size or not tail.endswith(_MAGIC):
        raise ValueError("it is cut short")
    manifest_bytes, metadata_bytes, seed, checksum, version, _ = _FOOTER.unpack(
        tail[-_FOOTER.size :]
    )
    check_format(version, FORMAT_VERSION, f"The update {storage.where(key)}")
    length = manifest_bytes + metadata_bytes + _FOOTER.size
    if len(tail) < length <= size:
        tail = bytes(storage.ranges(key, [(size - length, size)])[0])
    body = tail[-length : -_FOOTER.size]
    if version != FORMAT_VERSION or xxh3_64_intdigest(body, seed) != checksum:
        raise ValueError("its checksum does not match")
    try:
        manifest = Manifest.FromString(body[:manifest_bytes])
    except DecodeError as error:
        raise ValueError("its manifest cannot be read") from error
    fields = json.loads(body[manifest_bytes:])
    fields["fault"] = fields["fault"] and Reason(**fields["fault"])
    layout = layout_of(manifest)
    if checksum_offset(layout, frame_count(layout.block_bytes)) + length != size:
        raise ValueError("it has another size than was written")
    return UpdateInfo(manifest=manifest, **fields), layout, seed


def layout_of(manifest: Manifest) -> PayloadLayout:
    """The configured limits were checked when the update arrived, and may have changed since."""
    return PayloadLayout.of(manifest, max_model_bytes=sys.maxsize, max_tensors=sys.maxsize)


def frame_count(size: int) -> int:
    """The number of frames that cover the first `size` bytes."""
    return -(-size // FRAME_BYTES)


def checksum_offset(layout: PayloadLayout, frame: int) -> int:
    return layout.block_bytes + frame * CHECKSUM_BYTES


def check_frames(frames: Array, checksums: memoryview, seed: int, first: int = 0) -> None:
    """Raise a `ValueError` unless consecutive frames, from number `first`, match `checksums`."""
    found = _checksums(frames.data, seed + first)
    if found != checksums[: len(found)]:
        raise ValueError("the checksum of its tensors does not match")


def _checksums(frames: memoryview, first_seed: int) -> bytes:
    sums = [
        xxh3_64_intdigest(frames[at : at + FRAME_BYTES], seed % 2**64)
        for seed, at in enumerate(range(0, len(frames), FRAME_BYTES), first_seed)
    ]
    return struct.pack(f"<{len(sums)}Q", *sums)
