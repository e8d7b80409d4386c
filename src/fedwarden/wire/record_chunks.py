"""Cutting records into messages of about 1 MiB. Protobuf's merge puts them together again."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fedwarden.v1.record_pb2 import Entry, Snapshot
from fedwarden.v1.verdict_pb2 import Ruling
from fedwarden.wire.tensors import CHUNK_BYTES

_T = TypeVar("_T")


def entry_chunks(entry: Entry) -> Iterator[Entry]:
    """Every piece has the entry's revision."""
    if entry.ByteSize() <= CHUNK_BYTES or not entry.HasField("ruling"):
        yield entry
        return
    head = Entry()
    head.CopyFrom(entry)
    head.ruling.ClearField("verdicts")
    yield head
    for verdicts in _batches(entry.ruling.verdicts, lambda verdict: verdict.ByteSize()):
        yield Entry(revision=entry.revision, ruling=Ruling(verdicts=verdicts))


def join_entries(pieces: Iterable[Entry]) -> list[Entry]:
    entries: dict[int, Entry] = {}
    for piece in pieces:
        entries.setdefault(piece.revision, Entry()).MergeFrom(piece)
    return list(entries.values())


def snapshot_chunks(snapshot: Snapshot) -> Iterator[Snapshot]:
    if snapshot.ByteSize() <= CHUNK_BYTES:
        yield snapshot
        return
    if snapshot.HasField("federation"):
        yield Snapshot(federation=snapshot.federation, lineage=snapshot.lineage)
    if snapshot.HasField("recorded"):
        yield from (Snapshot(recorded=piece) for piece in entry_chunks(snapshot.recorded))
    for field in ("clients", "screenings"):
        items = getattr(snapshot, field).items()
        for batch in _batches(items, lambda item: len(item[0].encode()) + item[1].ByteSize()):
            yield Snapshot(**{field: dict(batch)})  # type: ignore[arg-type]


def _batches(items: Iterable[_T], size: Callable[[_T], int]) -> Iterator[list[_T]]:
    batch, total = [], 0
    for item in items:
        batch.append(item)
        if (total := total + size(item)) >= CHUNK_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
