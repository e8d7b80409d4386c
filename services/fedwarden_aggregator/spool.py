"""The open round's updates, one file each, which the review maps instead of reading.

A file holds the tensors as a block of `fedwarden.wire.tensors.PayloadLayout`, the serialized
manifest, a JSON description, and a footer. It gets its final name only when it is whole and on
the disk.
"""

import hashlib
import io
import json
import struct
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash
from google.protobuf.message import DecodeError

from fedwarden.errors import FormatError, check_format
from fedwarden.files import draft_of, sync
from fedwarden.tensors import Array, Arrays
from fedwarden.updates import Update
from fedwarden.v1.tensor_pb2 import Chunk, Manifest
from fedwarden.verdicts import Reason
from fedwarden.wire.mapping import map_file
from fedwarden.wire.site_metrics import Metrics, SiteReport
from fedwarden.wire.tensors import Assembler, PayloadLayout
from fedwarden_aggregator.disk import writing

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

FORMAT_VERSION = 1
_SUFFIX = ".update"
_MAGIC = b"fwupdate"
# The sizes of the manifest and the description, a checksum of all before it, version and magic.
_FOOTER = struct.Struct("<II16sI8s")


class DamagedUpdateError(FormatError):
    """A stored update is missing, or is not what was written."""


@dataclass(frozen=True)
class Submission:
    """An update without its bytes. One with a fault has no tensors."""

    task_id: str
    client_id: str
    num_examples: int
    manifest: Manifest
    fault: Reason | None = None
    metrics: Metrics = field(default_factory=dict)


class HashingWriter(io.BufferedWriter):
    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "w"))
        self.path = path
        self.digest = xxhash.xxh3_128()

    def write(self, data: "ReadableBuffer", /) -> int:
        self.digest.update(memoryview(data))
        return super().write(data)


class Draft:
    """An update that is being uploaded."""

    def __init__(self, submission: Submission, file: HashingWriter, path: Path) -> None:
        self._submission, self._file, self._path = submission, file, path
        self._assembler = Assembler(packing_of(submission.manifest), file)

    def add(self, chunk: Chunk) -> None:
        self._assembler.add(chunk)

    def accept(self, chunk: Chunk) -> Callable[[], None]:
        """As `Assembler.accept`."""
        return self._assembler.accept(chunk)

    def finish(self) -> None:
        """Complete the file, and wait until its content would survive a crash."""
        self._assembler.finish()
        submission = self._submission
        manifest = submission.manifest.SerializeToString()
        fault = asdict(submission.fault) if submission.fault else None
        figures = {"num_examples": submission.num_examples, "metrics": dict(submission.metrics)}
        description = json.dumps({**figures, "fault": fault, "name": self._path.name}).encode()
        self._file.write(manifest + description)
        checksum = self._file.digest.digest()
        self._file.write(
            _FOOTER.pack(len(manifest), len(description), checksum, FORMAT_VERSION, _MAGIC)
        )
        self._file.flush()
        self._secure()

    def _secure(self) -> None:
        sync(self._file.path)

    def publish(self) -> None:
        """Give the file its final name, which `Spool.sync` then makes durable."""
        self._file.path.replace(self._path)


class Spool:
    """A folder of updates. A client may have one draft for a task at a time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def draft(self, submission: Submission) -> Iterator[Draft]:
        """A draft, which is removed unless it was published."""
        path = self._path(submission.task_id, submission.client_id)
        with writing(self._folder), draft_of(path) as partial:
            file = HashingWriter(partial)
            try:
                yield self._draft(submission, file, path)
            finally:
                with suppress(OSError):  # What a full disk left in the buffer is not wanted.
                    file.close()

    def sync(self) -> None:
        with writing(self._folder):
            sync(self._folder)

    def read(self, task_id: str, client_id: str, *, verify: bool = False) -> Update:
        """Map an update. `verify` reads all of it, to check it against its checksum."""
        weights, description = self._open(task_id, client_id, verify)
        fault = Reason(**description["fault"]) if description["fault"] else None
        return Update(client_id, weights, description["num_examples"], fault=fault)

    def read_all(self, task_id: str, client_ids: Sequence[str]) -> list[Update]:
        """The updates for a review, from which no damaged value can be read."""
        return [self.read(task_id, client_id, verify=True) for client_id in client_ids]

    def claim(self, task_id: str, client_id: str) -> SiteReport:
        """What the worker said of its training."""
        description = self._description(task_id, client_id)
        return SiteReport(description["num_examples"], description.get("metrics", {}))

    def holds(self, task_id: str, client_id: str) -> bool:
        return self._path(task_id, client_id).exists()

    def keep_only(self, task_id: str, client_ids: Collection[str]) -> None:
        """Remove every other published update."""
        wanted = {self._path(task_id, client_id) for client_id in client_ids}
        with writing(self._folder):
            for path in set(self._folder.glob(f"*{_SUFFIX}")) - wanted:
                path.unlink()

    def _draft(self, submission: Submission, file: HashingWriter, path: Path) -> Draft:
        return Draft(submission, file, path)

    def _description(self, task_id: str, client_id: str) -> Any:
        return self._open(task_id, client_id, False)[1]

    def _open(self, task_id: str, client_id: str, verify: bool) -> tuple[Arrays, Any]:
        path = self._path(task_id, client_id)
        try:
            return self._contents(path, verify)
        except (OSError, ValueError, struct.error, DecodeError) as error:
            raise DamagedUpdateError(
                f"The update of {client_id!r}, {self._where(path)}, is damaged: {error}."
            ) from error

    def _contents(self, path: Path, verify: bool) -> tuple[Arrays, Any]:
        with path.open("rb") as file:
            stored = map_file(file)
        manifest, description = parse_ending(stored, path, verify=verify)
        return packing_of(manifest).view(stored), description

    def _where(self, path: Path) -> str:
        return str(path)

    def _path(self, task_id: str, client_id: str) -> Path:
        # Ids are arbitrary text, so they never reach a file's name.
        name = hashlib.sha256(f"{task_id}:{client_id}".encode()).hexdigest()
        return self._folder / f"{name}{_SUFFIX}"


def parse_ending(stored: Array, path: Path, *, verify: bool) -> tuple[Manifest, Any]:
    """The manifest and the description with which a file ends. `verify` needs all of it."""
    body = stored[: -_FOOTER.size]
    manifest_bytes, described, checksum, version, magic = _FOOTER.unpack(
        stored[-_FOOTER.size :].data
    )
    if magic != _MAGIC:
        raise ValueError("it is cut short")
    check_format(version, FORMAT_VERSION, f"The update {path}")
    if verify and xxhash.xxh3_128_digest(body.data) != checksum:
        raise ValueError("its checksum does not match")
    manifest = Manifest.FromString(body[-described - manifest_bytes : -described].tobytes())
    description = json.loads(body[-described:].tobytes())
    if description.get("name", path.name) != path.name:
        raise ValueError("it is another client's or another round's")
    return manifest, description


def packing_of(manifest: Manifest) -> PayloadLayout:
    # The configured limits were checked when the update came, and may have changed since.
    return PayloadLayout.of(manifest, max_model_bytes=sys.maxsize, max_tensors=sys.maxsize)
