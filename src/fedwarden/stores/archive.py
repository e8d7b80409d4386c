"""An export: everything that a store holds on one federation, as versioned JSON."""

import json
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError

from fedwarden.errors import ConflictError, FormatError, check_format
from fedwarden.stores import messages
from fedwarden.stores.base import Store
from fedwarden.stores.entry_json import entry_fields, message_fields, parse_entry
from fedwarden.stores.migrations import migrate_export
from fedwarden.stores.records import Entry, Snapshot
from fedwarden.v1 import record_pb2

ARCHIVE_VERSION = 5
"""`migrations` lists the versions."""
_DAMAGE = (
    *(json_format.ParseError, DecodeError, KeyError, ValueError),
    *(AttributeError, TypeError, OverflowError, RecursionError),  # JSON of another shape.
)


def all_client_ids(store: Store, federation: str) -> list[str]:
    names: list[str] = []
    while page := store.client_ids(federation, names[-1] if names else ""):
        names += page
    return names


def whole_snapshot(store: Store, federation: str) -> Snapshot:
    """Every client at one revision, or `ConflictError`."""
    revision = store.read(federation, []).federation.revision
    snapshot = store.read(federation, all_client_ids(store, federation))
    if store.read(federation, []).federation.revision != revision:
        raise ConflictError(f"Federation {federation!r} changed while it was read.")
    return snapshot


def whole_history(store: Store, federation: str, revision: int) -> list[Entry]:
    """The retained entries up to a revision. Rounds that finish meanwhile do not disturb it."""
    entries: list[Entry] = []
    while (after := entries[-1].revision if entries else 0) < revision:
        page = [entry for entry in store.history(federation, after) if entry.revision <= revision]
        if not page:
            break
        entries += page
    return entries


def write_archive(snapshot: Snapshot, entries: list[Entry]) -> str:
    """The message `Archive`, with a line for each entry."""
    # Python's fast encoder serves only without `indent`.
    encode = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode
    lines = ",\n".join(encode(entry_fields(entry)) for entry in entries)
    return (
        f'{{"format_version": {ARCHIVE_VERSION},\n'
        f'"snapshot": {encode(message_fields(messages.SNAPSHOT.encode(snapshot)))},\n'
        f'"entries": [\n{lines}\n]}}'
    )


def read_archive(text: str) -> tuple[Snapshot, tuple[Entry, ...]]:
    try:
        fields = json.loads(text, object_pairs_hook=_without_repeats)
        written = fields.pop("entries", None) or []
        # Unknown fields pass here so that a newer format is refused by its version.
        head = json_format.ParseDict(fields, record_pb2.Archive(), ignore_unknown_fields=True)
        check_format(head.format_version, ARCHIVE_VERSION, "The export")
        if not head.format_version:
            raise ValueError("it has no format_version")
        archive = json_format.ParseDict(fields, record_pb2.Archive())
        archive.entries.extend(map(parse_entry, written))
        if archive.format_version < 4:
            migrate_export(archive)
        entries = tuple(map(messages.ENTRY.decode, archive.entries))
        return messages.SNAPSHOT.decode(archive.snapshot), entries
    except _DAMAGE as error:
        raise FormatError(f"This is not a whole export of reputations: {error}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return fields
