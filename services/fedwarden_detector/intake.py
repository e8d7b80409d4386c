"""Receiving a round: its models go to one unnamed file, which is then mapped.

The file has no name, so nothing is left behind however the call or the process ends. An update
that comes as a key stays in the bucket.
"""

import tempfile
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, cast

from fedwarden.cluster.bucket import Bucket
from fedwarden.cluster.objects import BucketWeights
from fedwarden.errors import InputError, UnavailableError
from fedwarden.tensors import Array, Arrays
from fedwarden.updates import Update, shape_fault
from fedwarden.v1 import detector_pb2 as pb
from fedwarden.v1.tensor_pb2 import Chunk
from fedwarden.verdicts import Reason
from fedwarden.wire.mapping import map_file
from fedwarden.wire.tensors import Assembler, PayloadLayout, check_limit
from fedwarden_serving import Limits
from fedwarden_serving.pools import BackgroundWriter

_SMALL_CHUNK = 2**18
"""Below this, handing a write to a thread costs more than the write."""
_WRITERS = ThreadPoolExecutor(8, "intake")


class PayloadFile:
    """Payloads, one after another in a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._assembler: Assembler | None = None
        self._writes = BackgroundWriter(_WRITERS)

    def begin(self, layout: PayloadLayout | None) -> int:
        """Complete the current payload and return where the next starts. None skips its chunks."""
        if self._assembler:
            self._assembler.finish()
        self._assembler = Assembler(layout, self._file) if layout else None
        return self._file.tell()

    async def add(self, chunk: Chunk) -> None:
        if self._assembler is None:
            return
        write = self._assembler.accept(chunk)
        if len(chunk.data) < _SMALL_CHUNK:
            await self._writes.flush()
            write()
        else:
            await self._writes.start(write)
            if self._assembler.complete:
                await self._writes.flush()

    def finish(self) -> Array:
        self.begin(None)
        return map_file(self._file)


@contextmanager
def open_spool(folder: Path | None) -> Iterator[PayloadFile]:
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            yield PayloadFile(file)
    except OSError as error:
        raise UnavailableError(
            f"The detector cannot write to its spool_dir {folder or tempfile.gettempdir()}: "
            f"{error.strerror}."
        ) from error


@dataclass(frozen=True)
class ReceivedRound:
    """A whole round on disk."""

    stored: Array
    layout: PayloadLayout
    pending: list[tuple[Update, PayloadLayout | None, int]]
    """Each update, and where its tensors lie if they are in the file."""

    def base(self) -> Arrays:
        return self.layout.view(self.stored)

    def updates(self) -> list[Update]:
        return [
            replace(update, weights=layout.view(self.stored, start)) if layout else update
            for update, layout, start in self.pending
        ]


async def receive_round(
    header: pb.ReviewHeader,
    rest: AsyncIterator[pb.ReviewRequest],
    spool: PayloadFile,
    limits: Limits,
    bucket: Bucket | None = None,
) -> ReceivedRound:
    check_limit("The number of updates", header.update_count, "max_updates", limits.max_updates)
    base = limits.layout(header.manifest)
    pending: list[tuple[Update, PayloadLayout | None, int]] = []
    spool.begin(base)
    async for message in rest:
        if message.HasField("chunk"):
            await spool.add(message.chunk)
        elif not message.HasField("update"):
            raise InputError("After the header, each message must be an update or a chunk.")
        elif len(pending) == header.update_count:
            raise InputError(f"More updates came than the header's update_count, {len(pending)}.")
        else:
            opening = message.update
            update = Update(limits.checked_id(opening.client_id), {}, opening.num_examples)
            content = _content(opening, header, base, limits)
            if isinstance(content, Reason):
                pending.append((replace(update, fault=content), None, spool.begin(None)))
            elif opening.HasField("stored"):
                weights = _stored(opening, header, base, bucket)
                pending.append((replace(update, weights=weights), None, spool.begin(None)))
            else:
                pending.append((update, content, spool.begin(content)))
    if len(pending) != header.update_count:
        raise InputError(
            f"The stream ended after {len(pending)} of the {header.update_count} updates "
            "that the header declares."
        )
    return ReceivedRound(spool.finish(), base, pending)


def _stored(
    opening: pb.UpdateHeader, header: pb.ReviewHeader, base: PayloadLayout, bucket: Bucket | None
) -> BucketWeights:
    if bucket is None:
        raise InputError("This detector has no storage, so it needs the updates' chunks.")
    manifest = opening.manifest if opening.HasField("manifest") else header.manifest
    return BucketWeights.of(bucket, opening.stored.key, opening.stored.seed, manifest, base.slots)


def _content(
    opening: pb.UpdateHeader, header: pb.ReviewHeader, base: PayloadLayout, limits: Limits
) -> PayloadLayout | Reason:
    """An update's layout, or what is wrong with it. A client's mistake costs only that client."""
    if opening.HasField("fault"):
        return Reason(opening.fault.code[:100] or "unreadable", opening.fault.message[:2000])
    if not opening.HasField("manifest") or opening.manifest == header.manifest:
        return base
    # Shapes come first, so that a huge tensor is named as the wrong shape that it is.
    shapes = {spec.name: tuple(spec.shape[:64]) for spec in opening.manifest.tensors}
    if fault := shape_fault(shapes, cast(Arrays, base.slots)):  # It reads only their shapes.
        return fault
    try:
        return limits.layout(opening.manifest)
    except InputError as error:
        return Reason("unreadable", str(error))
