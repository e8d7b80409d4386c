"""Where the aggregator and the detector keep a round's updates, which may exceed memory.

`fedwarden.cluster.update_file` describes the format. A file is mapped rather than read, and an
object in a bucket is read by range.
"""

import hashlib
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from fedwarden.cluster.bucket import Bucket, StorageError
from fedwarden.cluster.bucket_weights import BucketWeights
from fedwarden.cluster.folder import Folder, writing
from fedwarden.cluster.update_file import UpdateInfo, UpdateWriter, check_frames, read_info
from fedwarden.errors import FormatError, InputError
from fedwarden.files import sync, temporary_beside
from fedwarden.tensors import Array, Arrays
from fedwarden.updates import Update
from fedwarden.v1.tensor_pb2 import Chunk, Manifest
from fedwarden.wire.mapping import map_file
from fedwarden.wire.tensors import ChunkAssembler, PayloadLayout, Write
from fedwarden_serving.pools import BackgroundWriter

UPDATES = "updates"
"""The subfolder for updates. An upload to a bucket also passes through the one on the disk."""
_SUFFIX = ".update"
_BUCKET_READERS = 16
_SMALL_CHUNK_BYTES = 2**18
"""Below this, handing a write to a thread costs more than the write."""
_WRITERS = ThreadPoolExecutor(8, "update-writer")


class DamagedUpdateError(FormatError):
    """A stored update is missing, or is not what was written."""


@dataclass(frozen=True)
class StoredUpdate:
    info: UpdateInfo
    update: Update


class ChunkWriter:
    """Checks one model's chunks, and writes each in a thread while the next is received."""

    def __init__(self, layout: PayloadLayout, write: Write) -> None:
        self._assembler = ChunkAssembler(layout, write)
        self._writes = BackgroundWriter(_WRITERS)

    async def add(self, chunk: Chunk) -> None:
        write = self._assembler.accept(chunk)
        if len(chunk.data) < _SMALL_CHUNK_BYTES:
            await self._writes.flush()
            write()
        else:
            await self._writes.start(write)
            if self._assembler.complete:
                await self._writes.flush()

    def finish(self) -> None:
        """Complete the block, or refuse a model that was cut short."""
        self._assembler.finish()


class UpdateStore:
    """Updates under `root`, or in `bucket`. `tensor_names` are those of the global model."""

    def __init__(
        self, root: Path, bucket: Bucket | None = None, tensor_names: Iterable[str] = ()
    ) -> None:
        self._root, self._bucket, self._tensor_names = root, bucket, tuple(tensor_names)
        self.storage = bucket or Folder(root)
        self._lock = threading.Lock()
        self._busy: set[str] = set()

    @staticmethod
    def key(task_id: str, client_id: str) -> str:
        # Ids are arbitrary text, so they never reach a file's name.
        return f"{UPDATES}/{hashlib.sha256(f'{task_id}:{client_id}'.encode()).hexdigest()}{_SUFFIX}"

    @contextmanager
    def create(self, info: UpdateInfo) -> Iterator[tuple[Write, Callable[[], None]]]:
        """Yield `write`, for the block of tensors, and `commit`, which blocks until it is durable.

        An update that was not committed leaves nothing behind.
        """
        key = self.key(info.task_id, info.client_id)
        with writing(self._root / UPDATES), temporary_beside(self._root / key) as path:
            file = path.open("wb")
            try:
                writer = UpdateWriter(file, info)
                yield writer.write, partial(self._commit, writer, path, key)
            finally:
                with suppress(OSError):  # What a full disk left in the buffer is not wanted.
                    file.close()

    def _commit(self, writer: UpdateWriter, path: Path, key: str) -> None:
        with self._exclusive(key):
            writer.finish()
            self.storage.write(key, path)

    @contextmanager
    def _exclusive(self, key: str) -> Iterator[None]:
        """A cancelled upload's thread may still be at work, and must not undo a later upload."""
        with self._lock:
            if key in self._busy:
                raise StorageError("An earlier upload of this update is still being stored.")
            self._busy.add(key)
        try:
            yield
        finally:
            self._busy.remove(key)

    def read(self, task_id: str, client_id: str) -> StoredUpdate:
        """An update from which no damaged value can be read.

        A file is checked now. An object in a bucket is checked range by range, as it is read.
        """
        key = self.key(task_id, client_id)
        try:
            info, layout, seed = read_info(self.storage, key)
            if (info.task_id, info.client_id) != (task_id, client_id):
                raise ValueError("it is another client's or another round's")
            if self._bucket:
                weights: Arrays = self.in_bucket(key, seed, info.manifest)
            else:
                with (self._root / key).open("rb") as file:
                    stored = map_file(file)
                check_frames(stored[: layout.block_bytes], stored[layout.block_bytes :].data, seed)
                weights = layout.view(stored)
        except (OSError, ValueError) as error:
            raise DamagedUpdateError(
                f"The update of {client_id!r}, {self.storage.where(key)}, is damaged: {error}."
            ) from error
        return StoredUpdate(info, Update(client_id, weights, info.num_examples, fault=info.fault))

    def read_all(self, task_id: str, client_ids: Sequence[str]) -> list[StoredUpdate]:
        with ThreadPoolExecutor(_BUCKET_READERS if self._bucket else 1, "update-reader") as pool:
            return list(pool.map(partial(self.read, task_id), client_ids))

    def in_bucket(self, key: str, seed: int, manifest: Manifest) -> BucketWeights:
        """The tensors that a `StoredPayload` names. Nothing is read yet."""
        if self._bucket is None:
            raise InputError("This detector has no storage, so it needs the updates' chunks.")
        return BucketWeights.of(self._bucket, key, seed, manifest, self._tensor_names)

    def senders(self, task_id: str, client_ids: Iterable[str]) -> list[str]:
        """Those of the clients that have an update for the task, intact or not."""
        stored = {f"{UPDATES}/{name}" for name in self.storage.names(UPDATES)}
        return [name for name in client_ids if self.key(task_id, name) in stored]

    def remove(self, task_id: str, client_id: str) -> None:
        with self._exclusive(key := self.key(task_id, client_id)):
            self.storage.remove([key])

    def keep_only(self, task_id: str = "", client_ids: Collection[str] = ()) -> None:
        """Remove every other update, also from the disk of a run that has moved to a bucket."""
        wanted = {self.key(task_id, client_id) for client_id in client_ids}
        for storage in {Folder(self._root), self.storage}:
            keys = {f"{UPDATES}/{name}" for name in storage.names(UPDATES)}
            storage.remove([key for key in keys - wanted if key.endswith(_SUFFIX)])
        with writing(self._root / UPDATES):
            sync(self._root / UPDATES)  # A process may have died between a rename and its sync.

    @contextmanager
    def scratch(self) -> Iterator["ScratchFile"]:
        """A file with no name, so that nothing is left however the call or the process ends."""
        try:
            with tempfile.TemporaryFile(dir=self._root) as file:
                yield ScratchFile(file)
        except OSError as error:
            raise StorageError(
                f"Cannot write to {self._root}, which is the detector's spool_dir or the "
                f"aggregator's state_dir: {error.strerror}."
            ) from error


class ScratchFile:
    """Models that last for one call: only their blocks of tensors, one after another."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._current: ChunkWriter | None = None

    def begin(self, layout: PayloadLayout | None) -> int:
        """Complete the current model and return where the next starts. None skips its chunks."""
        if self._current:
            self._current.finish()
        self._current = ChunkWriter(layout, self._file.write) if layout else None
        return self._file.tell()

    async def add(self, chunk: Chunk) -> None:
        if self._current:
            await self._current.add(chunk)

    def mapped(self) -> Array:
        """The models that are complete. Call it just after `begin`."""
        return map_file(self._file)

    def finish(self) -> Array:
        self.begin(None)
        return self.mapped()
