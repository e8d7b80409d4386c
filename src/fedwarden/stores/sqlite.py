"""The embedded store: one SQLite file, or memory for simulations."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from google.protobuf.message import DecodeError

from fedwarden.errors import FormatError, InputError, UnavailableError, check_format
from fedwarden.stores import messages
from fedwarden.stores.base import FORMAT_VERSION, conflict
from fedwarden.stores.lineage import Lineage
from fedwarden.stores.migrations import migrate_sqlite
from fedwarden.stores.records import Change, Entry, FederationRecord, Snapshot
from fedwarden.v1 import lineage_pb2, record_pb2, verdict_pb2
from fedwarden.verdicts import Ruling, Screening
from fedwarden.wire.verdicts import SCREENING

_APPLICATION_ID = int.from_bytes(b"fedw")
_IDS_PER_QUERY = 500
_SCHEMA = (
    "CREATE TABLE federations (name TEXT PRIMARY KEY, record BLOB NOT NULL)",
    """CREATE TABLE clients (
        federation TEXT, id TEXT, record BLOB, screening BLOB, PRIMARY KEY (federation, id))""",
    """CREATE TABLE history (
        federation TEXT, revision INTEGER, request_id TEXT, entry BLOB NOT NULL,
        PRIMARY KEY (federation, revision))""",
    "CREATE INDEX requests ON history (federation, request_id)",
    "CREATE TABLE lineages (name TEXT PRIMARY KEY, lineage BLOB NOT NULL)",
    "CREATE TABLE outbox (place INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class SqliteStore:
    """A `Store` whose commits are on disk when they return.

    It follows its path: a file that is deleted, emptied or replaced is opened afresh. What a write
    is given as `outgoing` joins an outbox in the same transaction, for the services' webhook.
    """

    def __init__(
        self, path: str | os.PathLike[str] = ":memory:", *, retention: int | None = None
    ) -> None:
        if retention is not None and retention < 1:
            raise InputError(f"retention must be at least 1; got {retention}.")
        self._name = f"The reputation file {os.fspath(path)!r}"
        self._retention = retention
        self._lock = threading.Lock()
        self._path = None if os.fspath(path) in ("", ":memory:") else Path(path).absolute()
        self._closed = False
        with self._errors():
            self._open()

    def read(
        self,
        federation: str,
        client_ids: Sequence[str],
        request_id: str = "",
        *,
        brief: bool = False,
    ) -> Snapshot:
        clients, screenings = {}, {}
        with self._transaction():
            state, lineage = self._federation(federation), self._lineage(federation)
            for name, record, screening in self._rows(federation, client_ids):
                if record is not None:
                    client = record_pb2.ClientRecord.FromString(record)
                    if brief:
                        client.ClearField("memory")
                    clients[name] = messages.CLIENT.decode(client)
                if screening is not None:
                    judged = verdict_pb2.Screening.FromString(screening)
                    if brief:
                        judged.ClearField("embedding")
                    screenings[name] = SCREENING.decode(judged)
            recorded = self._entries("request_id = ?", federation, request_id or None)
        return Snapshot(state, clients, screenings, recorded[0] if recorded else None, lineage)

    def commit(self, federation: str, change: Change, *, outgoing: Sequence[bytes] = ()) -> None:
        state = messages.FEDERATION.encode(change.federation).SerializeToString()
        clients = [
            (federation, name, messages.CLIENT.encode(record).SerializeToString())
            for name, record in change.clients.items()
        ]
        entries = [
            (
                federation,
                entry.revision,
                entry.event.request_id if isinstance(entry.event, Ruling) else None,
                messages.ENTRY.encode(entry).SerializeToString(),
            )
            for entry in change.entries
        ]
        with self._transaction("IMMEDIATE"):
            revision = self._federation(federation).revision
            stepped = change.lineage and self._lineage(federation).step != change.expected_step
            if revision != change.expected_revision or stepped:
                raise conflict(federation, revision, change)
            if change.lineage:
                lineage = messages.LINEAGE.encode(change.lineage).SerializeToString()
                self._db.execute("REPLACE INTO lineages VALUES (?, ?)", (federation, lineage))
            if change.restores:
                self._db.execute("DELETE FROM history WHERE federation = ?", (federation,))
            self._db.execute("REPLACE INTO federations VALUES (?, ?)", (federation, state))
            self._db.executemany(_upsert("record"), clients)
            self._enqueue(outgoing)
            self._db.executemany("REPLACE INTO history VALUES (?, ?, ?, ?)", entries)
            if self._retention:
                self._db.execute(
                    """DELETE FROM history
                    WHERE federation = :name AND request_id IS NOT NULL AND revision <= (
                        SELECT revision FROM history WHERE federation = :name
                        ORDER BY revision DESC LIMIT 1 OFFSET :keep)""",
                    {"name": federation, "keep": self._retention},
                )

    def record_screening(
        self,
        federation: str,
        client_id: str,
        screening: Screening,
        *,
        outgoing: Sequence[bytes] = (),
    ) -> None:
        data = SCREENING.encode(screening).SerializeToString()
        with self._transaction("IMMEDIATE"):
            self._db.execute(_upsert("screening"), (federation, client_id, data))
            self._enqueue(outgoing)

    def client_ids(self, federation: str, after: str = "", limit: int = 1000) -> list[str]:
        query = "SELECT id FROM clients WHERE federation = ? AND id > ? ORDER BY id LIMIT ?"
        with self._transaction():
            return [name for (name,) in self._db.execute(query, (federation, after, limit))]

    def history(self, federation: str, after: int = 0, limit: int = 100) -> list[Entry]:
        with self._transaction():
            return self._entries("revision > ? ORDER BY revision LIMIT ?", federation, after, limit)

    def backlog(self) -> int:
        with self._transaction():
            return int(self._db.execute("SELECT count(*) FROM outbox").fetchone()[0])

    @contextmanager
    def outgoing(self, limit: int, seconds: float) -> Iterator[list[bytes]]:
        """Only one service uses a file, so no lock against other senders is needed."""
        with self._transaction():
            query = "SELECT body FROM outbox ORDER BY place LIMIT ?"
            bodies = [body for (body,) in self._db.execute(query, (limit,))]
        yield bodies

    def dismiss(self, body: bytes) -> None:
        with self._transaction("IMMEDIATE"):
            self._db.execute("DELETE FROM outbox WHERE body = ?", (body,))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._db.close()

    def _file(self) -> tuple[int, int] | None:
        """Which file the path leads to, unless it is missing or empty."""
        found = self._path.stat() if self._path and self._path.exists() else None
        return (found.st_dev, found.st_ino) if found and found.st_size else None

    def _open(self) -> None:
        self._opened: object = "nothing yet"
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(
            self._path or ":memory:", timeout=30, isolation_level=None, check_same_thread=False
        )
        try:
            self._prepare()
        except BaseException:
            self._db.close()
            raise
        self._opened = self._file()

    def _prepare(self) -> None:
        # A commit ends by deleting the journal, which only this level syncs too.
        self._db.execute("PRAGMA synchronous = EXTRA")
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if self._db.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
                for statement in _SCHEMA:
                    self._db.execute(statement)
            if self._db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise FormatError(f"{self._name} is another program's database.")
            check_format(self._version(), FORMAT_VERSION, self._name)
            if self._version() < FORMAT_VERSION:
                if self._path and not all(
                    os.access(p, os.W_OK) for p in (self._path, self._path.parent)
                ):
                    raise InputError(
                        f"{self._name} must be migrated to format {FORMAT_VERSION}, but it or its "
                        "folder is read-only: open a writable copy."
                    )
                migrate_sqlite(self._db)

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _federation(self, name: str) -> FederationRecord:
        row = self._db.execute("SELECT record FROM federations WHERE name = ?", (name,)).fetchone()
        return messages.FEDERATION.decode(
            record_pb2.FederationRecord.FromString(row[0] if row else b"")
        )

    def _lineage(self, name: str) -> Lineage:
        row = self._db.execute("SELECT lineage FROM lineages WHERE name = ?", (name,)).fetchone()
        return messages.LINEAGE.decode(lineage_pb2.Lineage.FromString(row[0] if row else b""))

    def _enqueue(self, bodies: Sequence[bytes]) -> None:
        self._db.executemany("INSERT INTO outbox (body) VALUES (?)", zip(bodies))

    def _rows(
        self, federation: str, client_ids: Sequence[str]
    ) -> Iterator[tuple[str, bytes | None, bytes | None]]:
        for start in range(0, len(client_ids), _IDS_PER_QUERY):
            batch = client_ids[start : start + _IDS_PER_QUERY]
            yield from self._db.execute(
                "SELECT id, record, screening FROM clients "
                f"WHERE federation = ? AND id IN ({','.join('?' * len(batch))})",
                (federation, *batch),
            )

    def _entries(self, condition: str, *values: object) -> list[Entry]:
        query = f"SELECT entry FROM history WHERE federation = ? AND {condition}"
        rows = self._db.execute(query, values).fetchall()
        return [messages.ENTRY.decode(record_pb2.Entry.FromString(entry)) for (entry,) in rows]

    @contextmanager
    def _transaction(self, kind: str = "DEFERRED") -> Iterator[None]:
        with self._lock, self._errors():
            # A backup that is copied over the file keeps its inode, and may need migrating.
            if not self._closed and (
                self._file() != self._opened or self._version() != FORMAT_VERSION
            ):
                self._db.close()
                self._open()
            with self._db:
                self._db.execute(f"BEGIN {kind}")
                yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, sqlite3.ProgrammingError, OSError) as error:
            raise UnavailableError(f"{self._name} cannot be used: {error}.") from error
        except (sqlite3.DatabaseError, DecodeError) as error:
            raise FormatError(
                f"{self._name} is damaged: {error}. Put a sound copy in its place, or move it away "
                "and restore a backup with `fedwarden reputation import FILE`."
            ) from error


def _upsert(column: str) -> str:
    return (
        f"INSERT INTO clients (federation, id, {column}) VALUES (?, ?, ?) "
        f"ON CONFLICT (federation, id) DO UPDATE SET {column} = excluded.{column}"
    )
