"""Bringing stored reputations to the current format, once: as a store opens or an export is read.

Stores, in SQLite and in Redis
    1   `vouched` lies outside a client's record. SQLite may lack the tables for lineage and outbox.
    2   `vouched` is in the record, and a review has its `evidence_version`.
        A record may have `revoked`. A reader that drops it loses nothing: the revocation list is
        what refuses a certificate, and the aggregator copies it here again at each start.

Exports
    1   The lineage, if there is one, is hidden among the policy's state.
    2   Adds `vouched`.
    3   Adds `refusals`.
    4   The lineage is in its own field, and a review has its `evidence_version`.
    5   Adds `revoked`.
"""

import sqlite3
from typing import Any

from google.protobuf.message import DecodeError

from fedwarden.v1 import record_pb2

_VOUCHED = record_pb2.ClientRecord(vouched=True).SerializeToString()
"""Appended to a serialised record, it sets that field."""


def migrate_sqlite(db: sqlite3.Connection) -> None:
    """From format 1 to 2, within the caller's transaction."""
    for table in (
        "lineages (name TEXT PRIMARY KEY, lineage BLOB NOT NULL)",
        "outbox (place INTEGER PRIMARY KEY, body BLOB NOT NULL)",
        "vouched (federation TEXT, id TEXT)",
    ):
        db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
    query = "SELECT clients.rowid, record FROM clients NATURAL JOIN vouched WHERE record NOT NULL"
    for row, record in db.execute(query).fetchall():
        db.execute("UPDATE clients SET record = ? WHERE rowid = ?", (record + _VOUCHED, row))
    db.execute("DROP TABLE vouched")
    for (row,) in db.execute("SELECT rowid FROM history").fetchall():
        (entry,) = db.execute("SELECT entry FROM history WHERE rowid = ?", (row,)).fetchone()
        if migrated := _migrated_entry(entry):
            db.execute("UPDATE history SET entry = ? WHERE rowid = ?", (migrated, row))
    db.execute("PRAGMA user_version = 2")


def migrate_redis(client: Any, format_key: str) -> None:
    """From format 1 to 2. It can be interrupted, and several replicas can run it at once.

    Every write is conditional on the format still being 1, so a slow replica overwrites nothing
    that was committed after a faster one had finished.
    """

    def write(*commands: tuple[object, ...]) -> None:
        def attempt(transaction: Any) -> None:
            if transaction.get(format_key) == b"1":
                transaction.multi()
                for command in commands:
                    transaction.execute_command(*command)

        client.transaction(attempt, format_key)

    for key in client.scan_iter("fedwarden:{*}:clients", count=1000):
        for mark, _ in client.hscan_iter(key, "vouched:*", count=1000):
            field = mark.replace(b"vouched:", b"record:", 1)
            if (record := client.hget(key, field)) is not None:
                write(("HSET", key, field, record + _VOUCHED), ("HDEL", key, mark))
    for key in client.scan_iter("fedwarden:{*}:history", count=1000):
        for field, entry in client.hscan_iter(key):
            if migrated := _migrated_entry(entry):
                write(("HSET", key, field, migrated))
    write(("SET", format_key, 2))


def migrate_export(archive: record_pb2.Archive) -> None:
    """From formats 1 to 3 to format 4, in place."""
    snapshot = archive.snapshot
    snapshot.lineage.ParseFromString(snapshot.federation.memory.pop("fedwarden.lineage", b""))
    for entry in archive.entries:
        _migrate_evidence(entry)


def _migrated_entry(data: bytes) -> bytes | None:
    """None if nothing changes. A damaged entry stays as it is, for its reader to report."""
    try:
        entry = record_pb2.Entry.FromString(data)
    except DecodeError:
        return None
    changed = not entry.evidence_version and _migrate_evidence(entry)
    return entry.SerializeToString() if changed else None


def _migrate_evidence(entry: record_pb2.Entry) -> bool:
    """Mark a review whose evidence is `hardened`'s version 1, and say whether it is one.

    Only that version has `doubt`. It also repeated its gains as `calibrated_*`, which in version 0
    are figures of their own and so stay.
    """
    evidence = [verdict.evidence for verdict in entry.ruling.verdicts]
    if entry.ruling.policy != "hardened" or not any("doubt" in each for each in evidence):
        return False
    entry.evidence_version = 1
    for figures in evidence:
        figures.pop("calibrated_gain", None)
        figures.pop("recent_calibrated_gain", None)
    return True
