"""A round's summary as rows of the journal's tables, which `migrations.py` defines."""

import json
import math
import sqlite3
from collections.abc import Mapping
from typing import Any

from fedwarden.verdicts import Evaluation
from fedwarden.wire.progress import Summary
from fedwarden.wire.site_metrics import Metrics, SiteMetrics, SiteReport

TRAINING, HELD_OUT = "training", "held_out"
"""The kinds of report, and the columns of `rounds` with their overall figures."""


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
        write_reports(db, number, kind, figures.sites, "REPLACE")


def write_reports(
    db: sqlite3.Connection, number: int, kind: str, reports: Mapping[str, SiteReport], conflict: str
) -> None:
    db.executemany(
        f"INSERT OR {conflict} INTO claims VALUES (?, ?, ?, ?, ?, ?)",
        (
            (number, kind, name, report.num_examples, _json(report.metrics), report.counted)
            for name, report in reports.items()
        ),
    )


def read_reports(db: sqlite3.Connection, number: int, kind: str) -> dict[str, SiteReport]:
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
        text and SiteMetrics(json.loads(text), read_reports(db, number, kind) if sites else {})
        for kind, text in zip((TRAINING, HELD_OUT), overall, strict=True)
    )
    return Summary(number, request_id, updates, accepted, score, training, held_out)


def _json(metrics: Metrics) -> str:
    return json.dumps(dict(metrics), separators=(",", ":"))
