"""What the aggregator remembers besides tensors, in one SQLite file. Each method is atomic."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedwarden.cluster.bucket import StorageError
from fedwarden.errors import FormatError, InputError, check_format
from fedwarden.v1 import evaluation_pb2
from fedwarden.wire.progress import Summary
from fedwarden.wire.site_metrics import FINAL_EVALUATION, FinalEvaluation, SiteMetrics, SiteReport
from fedwarden_aggregator import journal_rows as rows
from fedwarden_aggregator.migrations import JOURNAL_STEPS, migrate_journal

FORMAT_VERSION = len(JOURNAL_STEPS)


class LostJournalError(FormatError):
    """The journal is damaged, or is not that of the checkpoints beside it."""


@dataclass(frozen=True)
class Progress:
    """How far the federation has come."""

    finished: int
    """The number of finished rounds, which is also that of the current checkpoint."""
    request_id: str | None
    """The id of the open round, if there is one."""
    sealed: bool
    clients: tuple[str, ...]
    """Those selected for the open round; once it is sealed, those whose updates are reviewed."""
    run: str = ""
    """The run's id, which its checkpoints and its request ids carry."""


@dataclass(frozen=True)
class LastVerdict:
    """A client's latest verdict, as a serialized `fedwarden.v1.Verdict`."""

    round: int
    request_id: str
    verdict: bytes


class Journal:
    """Safe to share between threads. A write has reached the disk when it returns.

    With `copy` it works on a copy in memory, and leaves the file to its running aggregator.
    Without a `federation` it opens that of any.
    """

    def __init__(self, path: Path, federation: str | None, *, copy: bool = False) -> None:
        self._path = path
        self._lock = threading.Lock()
        with self._errors():
            self._db = sqlite3.connect(":memory:" if copy else path, check_same_thread=False)
        try:
            if copy and path.exists():
                # Without a log nobody is writing, and making one would fail on a read-only disk.
                idle = not Path(f"{path}-wal").exists()
                address = f"{path.resolve().as_uri()}?mode=ro&immutable={idle:d}"
                with self._errors(), closing(sqlite3.connect(address, uri=True)) as original:
                    original.backup(self._db)
            self._prepare(federation)
        except BaseException:
            self._db.close()
            raise

    def _prepare(self, federation: str | None) -> None:
        with self._transaction() as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            check_format(version, FORMAT_VERSION, f"The journal {self._path}")
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
            if (fault := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(fault)
            if version and federation is not None:
                self._require_owner(db, federation)
            migrate_journal(db, version)
            if not db.execute("SELECT 1 FROM progress").fetchone():
                columns = "progress (federation, finished, sealed)"
                db.execute(f"INSERT INTO {columns} VALUES (?, 0, 0)", (federation or "",))

    def _require_owner(self, db: sqlite3.Connection, federation: str) -> None:
        owner = db.execute("SELECT federation FROM progress").fetchone()
        if owner and owner[0] != federation:
            raise InputError(
                f"{self._path.parent} holds the federation {owner[0]!r}, not {federation!r}: "
                "give each federation a state_dir of its own."
            )

    def progress(self) -> Progress:
        with self._transaction() as db:
            row = db.execute("SELECT finished, request_id, sealed, run FROM progress").fetchone()
            clients = tuple(name for (name,) in db.execute("SELECT client_id FROM selected"))
        return Progress(row[0], row[1], bool(row[2]), clients, row[3])

    def set_run_id(self, run: str) -> None:
        with self._transaction() as db:
            db.execute("UPDATE progress SET run = ?", (run,))

    def files(self) -> dict[tuple[str, int], str]:
        """The checksum of each file that the run has written and kept, by kind and round."""
        with self._transaction() as db:
            found = db.execute("SELECT kind, round, checksum FROM files")
            return {(kind, number): checksum for kind, number, checksum in found}

    def record_files(self, checksums: Mapping[tuple[str, int], str]) -> None:
        with self._transaction() as db:
            values = ((*key, checksum) for key, checksum in checksums.items())
            db.executemany("REPLACE INTO files VALUES (?, ?, ?)", values)

    def forget_files(self, keys: Iterable[tuple[str, int]]) -> None:
        with self._transaction() as db:
            db.executemany("DELETE FROM files WHERE kind = ? AND round = ?", keys)

    def has_reviewed(self, request_id: str) -> bool:
        """Whether a retained round, or the one under review, has this id."""
        query = (
            "SELECT 1 FROM rounds WHERE request_id = :id "
            "UNION SELECT 1 FROM progress WHERE request_id = :id AND sealed"
        )
        with self._transaction() as db:
            return db.execute(query, {"id": request_id}).fetchone() is not None

    def ignore_review(self, request_id: str) -> None:
        with self._transaction() as db:
            db.execute("UPDATE progress SET excused = ?", (request_id,))

    def ignores_review(self, request_id: str) -> bool:
        """Whether the run ignores this review, as it does the first one named after a rollback."""
        with self._transaction() as db:
            db.execute("UPDATE progress SET excused = ? WHERE excused IS NULL", (request_id,))
            return bool(db.execute("SELECT excused = ? FROM progress", (request_id,)).fetchone()[0])

    def members(self) -> dict[str, rows.Member]:
        with self._transaction() as db:
            return rows.read_members(db)

    def put_member(self, client_id: str, member: rows.Member) -> None:
        with self._transaction() as db:
            rows.write_member(db, client_id, member)

    def forget_members(self, client_ids: Iterable[str]) -> None:
        with self._transaction() as db:
            db.executemany("DELETE FROM members WHERE client_id = ?", zip(client_ids))

    def add_rollback_points(
        self, number: int, merged: Iterable[str], suspect: Iterable[str], excluded: Iterable[str]
    ) -> None:
        """Note these clients' updates to the model of round `number`, if they are their first.

        If an `excluded` client is let back in, its next suspect update is a first one again.
        """
        with self._transaction() as db:
            for kind, names in (("merged", merged), ("suspect", suspect)):
                values = ((name, kind, number) for name in names)
                db.executemany("INSERT OR IGNORE INTO rollback_points VALUES (?, ?, ?)", values)
            db.executemany(
                "UPDATE OR REPLACE rollback_points SET kind = 'suspect-' || round "
                "WHERE client_id = ? AND kind = 'suspect'",
                zip(excluded),
            )

    def rollback_points(self) -> set[int]:
        """The rounds to which an operator may be advised to roll back."""
        with self._transaction() as db:
            return {each for (each,) in db.execute("SELECT DISTINCT round FROM rollback_points")}

    def record_round(self, request_id: str, clients: Iterable[str], *, sealed: bool) -> None:
        """Store the open round's id and its clients."""
        with self._transaction() as db:
            db.execute("UPDATE progress SET request_id = ?, sealed = ?", (request_id, sealed))
            db.execute("DELETE FROM selected")
            db.executemany("INSERT INTO selected VALUES (?)", ((name,) for name in clients))

    def finish_round(
        self,
        summary: Summary,
        verdicts: Mapping[str, bytes],
        keep: int,
        *,
        spare: Iterable[int] = (),
        evaluating: bool = False,
    ) -> None:
        """Close the open round, keeping the summaries of the last `keep` and of `spare`."""
        old = summary.round - keep
        spared = [number for number in spare if number <= old]
        with self._transaction() as db:
            _move_to(db, summary.round)
            db.execute("UPDATE progress SET scoring = ?", (evaluating,))
            rows.write_summary(db, summary)
            db.executemany(
                "INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?, ?)",
                ((name, summary.round, summary.request_id, v) for name, v in verdicts.items()),
            )
            _forget(db, f"number <= ? AND number NOT IN ({','.join(map(str, spared))})", old)

    def add_evaluation(self, request_id: str, client_id: str, report: SiteReport | None) -> bool:
        """Store a site's first report on the model under evaluation. Return whether it has one."""
        with self._transaction() as db:
            found = db.execute(
                "SELECT number, scoring AND number = finished FROM rounds, progress "
                "WHERE rounds.request_id = ?",
                (request_id,),
            ).fetchone()
            number, is_open = found or (0, False)
            if report and is_open:
                rows.write_reports(db, number, rows.HELD_OUT, {client_id: report}, "IGNORE")
            query = "SELECT 1 FROM claims WHERE round = ? AND kind = ? AND client_id = ?"
            return bool(db.execute(query, (number, rows.HELD_OUT, client_id)).fetchone())

    def open_evaluation(self) -> tuple[str, list[str]] | None:
        """If the last round's model is being scored: its request id, and who has answered."""
        with self._transaction() as db:
            found = db.execute(
                "SELECT number, rounds.request_id FROM rounds, progress "
                "WHERE scoring AND number = finished"
            ).fetchone()
            return (found[1], [*rows.read_reports(db, found[0], rows.HELD_OUT)]) if found else None

    def end_evaluation(self, combine: Callable[[dict[str, SiteReport]], SiteMetrics]) -> Summary:
        """Take no more reports on the last round's model, and store their aggregate."""
        with self._transaction() as db:
            db.execute("UPDATE progress SET scoring = 0")
            (number,) = db.execute("SELECT finished FROM progress").fetchone()
            figures = combine(rows.read_reports(db, number, rows.HELD_OUT))
            rows.write_figures(db, number, rows.HELD_OUT, figures)
        return self.summaries_of([number])[0]

    def put_final_evaluation(self, client_id: str, evaluation: FinalEvaluation) -> bool:
        """Replace the site's own, if this one is of the last round's model. Return whether so."""
        packed = FINAL_EVALUATION.encode(evaluation).SerializeToString()
        with self._transaction() as db:
            (finished,) = db.execute("SELECT finished FROM progress").fetchone()
            if evaluation.round != finished:
                return False
            db.execute(
                "REPLACE INTO final_evaluations VALUES (?, ?, ?)", (client_id, finished, packed)
            )
        return True

    def final_evaluations(self) -> dict[str, FinalEvaluation]:
        """What each site has said of the last round's model, once it was the trained one."""
        with self._transaction() as db:
            found = db.execute(
                "SELECT client_id, evaluation FROM final_evaluations, progress "
                "WHERE round = finished ORDER BY client_id"
            ).fetchall()
        parse = evaluation_pb2.FinalEvaluation.FromString
        return {name: FINAL_EVALUATION.decode(parse(packed)) for name, packed in found}

    def roll_back(self, number: int) -> None:
        """Forget the open round and every round after `number`."""
        with self._transaction() as db:
            db.execute("UPDATE progress SET scoring = scoring AND finished = ?", (number,))
            db.execute("UPDATE progress SET excused = NULL")
            # A suspect stays one, so what it sends from now on may have to be undone too.
            db.execute(
                "DELETE FROM rollback_points WHERE round >= ? AND kind = 'merged'", (number,)
            )
            db.execute("UPDATE rollback_points SET round = min(round, ?)", (number,))
            db.execute("DELETE FROM final_evaluations WHERE round > ?", (number,))
            _move_to(db, number)
            _forget(db, "number > ?", number)

    def summaries(self, after: int = 0, site_rounds: int = 0) -> list[Summary]:
        """The rounds after `after`. The last `site_rounds` have each site's own figures."""
        with self._transaction() as db:
            query = "SELECT * FROM rounds WHERE number > ? ORDER BY number"
            found = db.execute(query, (after,)).fetchall()
            first = len(found) - site_rounds
            return [rows.read_summary(db, row, sites=at >= first) for at, row in enumerate(found)]

    def summaries_of(self, numbers: Iterable[int]) -> list[Summary]:
        """Those of these rounds that are retained, with each site's own figures."""
        with self._transaction() as db:
            query = "SELECT * FROM rounds WHERE number = ?"
            found = [row for number in numbers for row in db.execute(query, (number,))]
            return [rows.read_summary(db, row, sites=True) for row in found]

    def last_verdict(self, client_id: str) -> LastVerdict | None:
        with self._transaction() as db:
            row = db.execute(
                "SELECT round, request_id, verdict FROM verdicts WHERE client_id = ?", (client_id,)
            ).fetchone()
        return LastVerdict(*row) if row else None

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._errors(), self._db:
            yield self._db

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            # A plain SQL error, such as a missing table, is no matter of time either.
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
            if isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
                raise StorageError(f"Cannot use the journal {self._path}: {error}.") from error
            raise LostJournalError(f"The journal {self._path} is damaged: {error}.") from error


def _move_to(db: sqlite3.Connection, finished: int) -> None:
    db.execute("UPDATE progress SET finished = ?, request_id = NULL, sealed = 0", (finished,))
    db.execute("DELETE FROM selected")


def _forget(db: sqlite3.Connection, condition: str, *values: int) -> None:
    """Delete the rounds whose `number` meets the condition, with their reports."""
    db.execute(
        f"DELETE FROM claims WHERE round IN (SELECT number FROM rounds WHERE {condition})", values
    )
    db.execute(f"DELETE FROM rounds WHERE {condition}", values)
