"""Bringing a state folder up to date when the aggregator starts, so that readers know one format.

Checkpoints, the optimiser's state, `store.json` and `webhook.json` have had only one version.
"""

import json
import sqlite3
import struct
from collections.abc import Iterable
from contextlib import suppress

import structlog
from google.protobuf.message import DecodeError
from xxhash import xxh3_128_digest

from fedwarden.cluster.update_file import UpdateInfo
from fedwarden.v1.tensor_pb2 import Manifest
from fedwarden.verdicts import Reason
from fedwarden_serving.update_store import UpdateStore

JOURNAL_STEPS = (
    """
    CREATE TABLE progress (
        federation TEXT NOT NULL, finished INTEGER NOT NULL, request_id TEXT,
        sealed INTEGER NOT NULL
    );
    CREATE TABLE members (client_id TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE selected (client_id TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE verdicts (
        client_id TEXT PRIMARY KEY, round INTEGER NOT NULL, request_id TEXT NOT NULL, verdict BLOB
    );
    CREATE TABLE rounds (
        number INTEGER PRIMARY KEY, request_id TEXT NOT NULL, updates INTEGER NOT NULL,
        accepted INTEGER NOT NULL, accuracy REAL, loss REAL, num_examples INTEGER
    );
    """,
    """
    ALTER TABLE progress ADD COLUMN scoring INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE members ADD COLUMN evaluates INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE rounds ADD COLUMN metrics TEXT;
    ALTER TABLE rounds ADD COLUMN training TEXT;
    ALTER TABLE rounds ADD COLUMN held_out TEXT;
    CREATE TABLE claims (
        round INTEGER NOT NULL, kind TEXT NOT NULL, client_id TEXT NOT NULL,
        num_examples INTEGER NOT NULL, metrics TEXT NOT NULL, counted INTEGER NOT NULL,
        PRIMARY KEY (round, kind, client_id)
    ) WITHOUT ROWID;
    """,
    """
    ALTER TABLE progress ADD COLUMN run TEXT NOT NULL DEFAULT '';
    ALTER TABLE progress ADD COLUMN excused TEXT DEFAULT '';
    CREATE TABLE files (
        kind TEXT NOT NULL, round INTEGER NOT NULL, checksum TEXT NOT NULL,
        PRIMARY KEY (kind, round)
    ) WITHOUT ROWID;
    """,
    """
    ALTER TABLE members ADD COLUMN screened INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE members ADD COLUMN encoding BLOB NOT NULL DEFAULT x'';
    ALTER TABLE members ADD COLUMN serial TEXT NOT NULL DEFAULT 'null';
    CREATE TABLE rollback_points (
        client_id TEXT NOT NULL, kind TEXT NOT NULL, round INTEGER NOT NULL,
        PRIMARY KEY (client_id, kind)
    ) WITHOUT ROWID;
    """,
    """
    ALTER TABLE claims ADD COLUMN withheld TEXT NOT NULL DEFAULT '[]';
    CREATE TABLE final_evaluations (
        client_id TEXT PRIMARY KEY, round INTEGER NOT NULL, evaluation BLOB NOT NULL
    );
    """,
    """
    ALTER TABLE members ADD COLUMN privacy BLOB NOT NULL DEFAULT x'';
    """,
)
"""The step at index n leads from version n to the next. A new journal takes them all.

Metrics are JSON objects, and `claims` holds the sites' reports. `excused` is the request id of a
review that the run ignores, or NULL for the reputation store's last one at the next start.
A member's `serial` is its certificate's issuer and number, as JSON. `rollback_points` has the round
before each client's first "merged" update, and before its first "suspect" one, whose kind gains
a suffix when the client is excluded. `withheld` is a JSON list of names, and a final evaluation is
a serialized `fedwarden.v1.FinalEvaluation`. A member's `privacy` is a serialized
`fedwarden.v1.PrivacyReport`, and is empty if it has no budget.
"""

_FILE_1, _OBJECT_1 = b"\1\0\0\0fwupdate", b"\1\0\0\0fwobject"
"""The version and the magic with which an update of format 1 ends, on a disk and in a bucket."""
_FILE_FOOTER_1 = struct.Struct("<II16s12x")
_OBJECT_FOOTER_1 = struct.Struct("<Q20x")
_FRAME_BYTES_1, _CHECKSUM_BYTES_1 = 2**15, 8
_log = structlog.get_logger()


def migrate_journal(db: sqlite3.Connection, version: int) -> None:
    """Bring the tables up to date, wholly or not at all."""
    if steps := "".join(JOURNAL_STEPS[version:]):
        db.executescript(f"BEGIN; {steps} PRAGMA user_version = {len(JOURNAL_STEPS)}; COMMIT;")


def migrate_updates(store: UpdateStore, task_id: str, client_ids: Iterable[str]) -> None:
    """Replace each update of format 1, atomically. The store reports a damaged one later."""
    storage = store.storage
    for client_id in client_ids:
        key = store.key(task_id, client_id)
        with suppress(OSError, ValueError, struct.error, DecodeError):
            size = storage.size(key)
            ending = bytes(storage.ranges(key, [(max(0, size - len(_FILE_1)), size)])[0])
            if ending not in (_FILE_1, _OBJECT_1):
                continue
            content = storage.read(key) if ending == _FILE_1 else _file_of_object(storage.read(key))
            info, block = _parse_file(content, key, task_id, client_id)
            with store.create(info) as (write, commit):
                write(block)
                commit()
            _log.info("update_migrated", client=client_id)


def _file_of_object(content: bytes) -> bytes:
    """An object is a file with a checksum after each frame of its tensors, and a second footer."""
    (tail_bytes,) = _OBJECT_FOOTER_1.unpack(content[-_OBJECT_FOOTER_1.size :])
    body = memoryview(content)[: -_OBJECT_FOOTER_1.size]
    framed, stride = body[:-tail_bytes], _FRAME_BYTES_1 + _CHECKSUM_BYTES_1
    frames = (framed[at : at + stride][:-_CHECKSUM_BYTES_1] for at in range(0, len(framed), stride))
    return b"".join([*frames, body[-tail_bytes:]])


def _parse_file(
    content: bytes, key: str, task_id: str, client_id: str
) -> tuple[UpdateInfo, memoryview]:
    """A file is the block of tensors, the manifest, JSON, and a footer with their checksum."""
    manifest_bytes, json_bytes, checksum = _FILE_FOOTER_1.unpack(content[-_FILE_FOOTER_1.size :])
    body = memoryview(content)[: -_FILE_FOOTER_1.size]
    if xxh3_128_digest(body) != checksum:
        raise ValueError("its checksum does not match")
    fields, end = json.loads(bytes(body[-json_bytes:])), len(body) - json_bytes - manifest_bytes
    if not key.endswith(fields.get("name", "")):
        raise ValueError("it is another client's or another round's")
    manifest = Manifest.FromString(bytes(body[end:-json_bytes]))
    fault = fields["fault"] and Reason(**fields["fault"])
    count, metrics = fields["num_examples"], fields.get("metrics", {})
    return UpdateInfo(task_id, client_id, count, manifest, fault, metrics), body[:end]
