"""The journal's tables in each version of its format, and a round's outcome as rows of them."""

import json
import math
import sqlite3
from collections.abc import Mapping
from typing import Any

from fedwarden.verdicts import Evaluation
from fedwarden.wire.progress import Summary
from fedwarden.wire.site_metrics import Metrics, SiteMetrics, SiteReport

MIGRATIONS = (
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
)
"""The one at index n leads from version n to the next. Metrics are JSON objects.

`excused` is the request id of a review that the run may pass over, or NULL for whichever is the
store's last when the aggregator next starts.
"""

TRAINING, HELD_OUT = "training", "held_out"
"""The kinds of claim, and the columns of `rounds` with their overall figures."""


def migrate(db: sqlite3.Connection, version: int) -> None:
    """Bring the tables up to date, wholly or not at all."""
    if steps := "".join(MIGRATIONS[version:]):
        db.executescript(f"BEGIN; {steps} PRAGMA user_version = {len(MIGRATIONS)}; COMMIT;")


def write_summary(db: sqlite3.Connection, summary: Summary) -> None:
    score = summary.evaluation
    figures: tuple[Any, ...] = (None,) * 4
    if score:
        figures = (score.accuracy, score.loss, score.num_examples, _json(score.metrics))
    db.execute(
        "INSERT OR REPLACE INTO rounds VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL)",
        (summary.round, summary.request_id, summary.updates, summary.accepted, *figures),
    )
    write_figures(db, summary.round, TRAINING, summary.training)
    write_figures(db, summary.round, HELD_OUT, summary.held_out)


def write_figures(
    db: sqlite3.Connection, number: int, kind: str, figures: SiteMetrics | None
) -> None:
    if figures and figures.sites:
        db.execute(
            f"UPDATE rounds SET {kind} = ? WHERE number = ?", (_json(figures.overall), number)
        )
        write_claims(db, number, kind, figures.sites, "REPLACE")


def write_claims(
    db: sqlite3.Connection, number: int, kind: str, claims: Mapping[str, SiteReport], conflict: str
) -> None:
    db.executemany(
        f"INSERT OR {conflict} INTO claims VALUES (?, ?, ?, ?, ?, ?)",
        (
            (number, kind, name, claim.num_examples, _json(claim.metrics), claim.counted)
            for name, claim in claims.items()
        ),
    )


def read_claims(db: sqlite3.Connection, number: int, kind: str) -> dict[str, SiteReport]:
    rows = db.execute(
        "SELECT client_id, num_examples, metrics, counted FROM claims "
        "WHERE round = ? AND kind = ? ORDER BY client_id",
        (number, kind),
    )
    return {
        name: SiteReport(count, json.loads(text), bool(flag)) for name, count, text, flag in rows
    }


def read_summary(db: sqlite3.Connection, row: tuple[Any, ...], *, sites: bool) -> Summary:
    """A row of `rounds`. With `sites`, each site's own figures are read too."""
    number, request_id, updates, accepted, accuracy, loss, examples, metrics, *overall = row
    score = None
    if examples is not None:
        # SQLite stores NaN, which is the loss of a ruined model, as NULL.
        accuracy, loss = (math.nan if value is None else value for value in (accuracy, loss))
        score = Evaluation(accuracy, loss, examples, json.loads(metrics or "{}"))
    training, held_out = (
        text and SiteMetrics(json.loads(text), read_claims(db, number, kind) if sites else {})
        for kind, text in zip((TRAINING, HELD_OUT), overall, strict=True)
    )
    return Summary(number, request_id, updates, accepted, score, training, held_out)


def _json(metrics: Metrics) -> str:
    return json.dumps(dict(metrics), separators=(",", ":"))
