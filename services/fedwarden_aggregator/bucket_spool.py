"""The open round's updates in a bucket, where the detector and Ray's tasks read them by range.

An upload is put together in a file of `spool.py`, which is gone once it has been sent on. The
object holds that file's block in `fedwarden.cluster.frames`, the rest of the file, and a footer.
"""

import struct
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from fedwarden.cluster.bucket import Bucket, BucketError
from fedwarden.cluster.frames import framed, framed_size
from fedwarden.cluster.objects import BucketWeights
from fedwarden.errors import check_format
from fedwarden.tensors import Arrays
from fedwarden.updates import Update
from fedwarden_aggregator.spool import (
    Draft,
    HashingWriter,
    Spool,
    Submission,
    packing_of,
    parse_ending,
)

FORMAT_VERSION = 1
_FOLDER = "updates"
_MAGIC = b"fwobject"
# The size of the file's ending, its checksum, which also seeds the frames, version and magic.
_FOOTER = struct.Struct("<QQI8s")
_USUAL_ENDING_BYTES = 2**15
_READERS = 16


class _BucketDraft(Draft):
    def __init__(
        self, submission: Submission, file: HashingWriter, path: Path, send: Callable[[], None]
    ) -> None:
        super().__init__(submission, file, path)
        self._send = send

    def _secure(self) -> None:
        self._send()

    def publish(self) -> None:
        """The object has its final name already."""


class BucketSpool(Spool):
    """`folder` holds only the uploads under way. `model` names the global model's tensors."""

    def __init__(self, folder: Path, bucket: Bucket, model: Iterable[str]) -> None:
        super().__init__(folder)
        self._bucket, self._model = bucket, tuple(model)
        self._lock = threading.Lock()
        self._sending: set[str] = set()
        self._described: dict[Path, Any] = {}

    def sync(self) -> None:
        """The storage has answered for each object."""

    def read_all(self, task_id: str, client_ids: Sequence[str]) -> list[Update]:
        with ThreadPoolExecutor(_READERS, "spool") as pool:
            return list(pool.map(partial(self.read, task_id), client_ids))

    def holds(self, task_id: str, client_id: str) -> bool:
        return self._bucket.exists(_key(self._path(task_id, client_id)))

    def keep_only(self, task_id: str, client_ids: Collection[str]) -> None:
        super().keep_only("", ())  # Those from before there was a bucket.
        self._described.clear()
        wanted = {self._path(task_id, client_id).name for client_id in client_ids}
        names = set(self._bucket.names(_FOLDER)) - wanted
        self._bucket.remove([f"{_FOLDER}/{name}" for name in names])

    def _draft(self, submission: Submission, file: HashingWriter, path: Path) -> Draft:
        send = partial(self._send, file.path, path, packing_of(submission.manifest).block_bytes)
        return _BucketDraft(submission, file, path, send)

    def _send(self, draft: Path, path: Path, block_bytes: int) -> None:
        with self._alone(path.name), draft.open("rb") as file:
            file.seek(block_bytes)
            ending = file.read()  # With the file's checksum, so the seed depends on every byte.
            seed = xxh3_64_intdigest(ending)
            footer = _FOOTER.pack(len(ending), seed, FORMAT_VERSION, _MAGIC)
            file.seek(0)
            content = chain(framed(file, block_bytes, seed), [ending, footer])
            self._bucket.write(_key(path), content)

    @contextmanager
    def _alone(self, name: str) -> Iterator[None]:
        """An abandoned upload that is still being sent on must not overwrite a later one."""
        with self._lock:
            if name in self._sending:
                raise BucketError("An earlier upload of this update is still being stored.")
            self._sending.add(name)
        try:
            yield
        finally:
            self._sending.remove(name)

    def _description(self, task_id: str, client_id: str) -> Any:
        """As the review found it, which saves two requests an update."""
        found = self._described.get(self._path(task_id, client_id))
        return found or super()._description(task_id, client_id)

    def _where(self, path: Path) -> str:
        return self._bucket.where(_key(path))

    def _contents(self, path: Path, verify: bool) -> tuple[Arrays, Any]:
        """Even with `verify` only the ending is read: the rest is checked whenever it is."""
        key = _key(path)
        size = self._bucket.size(key)

        def last(count: int) -> bytes:
            return b"".join(self._bucket.ranges(key, [(max(0, size - count), size)]))

        tail = last(_USUAL_ENDING_BYTES)
        length, seed, version, magic = _FOOTER.unpack(tail[-_FOOTER.size :])
        if magic != _MAGIC or length > size:
            raise ValueError("it is cut short")
        check_format(version, FORMAT_VERSION, f"The update {self._where(path)}")
        if (length := length + _FOOTER.size) > len(tail):
            tail = last(length)
        if xxh3_64_intdigest(ending := tail[-length : -_FOOTER.size]) != seed:
            raise ValueError("its checksum does not match")
        manifest, description = parse_ending(np.frombuffer(ending, np.uint8), path, verify=False)
        weights = BucketWeights.of(self._bucket, key, seed, manifest, self._model)
        if framed_size(weights.content.size) + length != size:
            raise ValueError("it has another size than was written")
        self._described[path] = description
        return weights, description


def _key(path: Path) -> str:
    return f"{_FOLDER}/{path.name}"
