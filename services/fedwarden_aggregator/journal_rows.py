"""Members and rounds' summaries as rows of the journal's tables, which `migrations.py` defines."""

import json
import math
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedwarden.v1 import encoding_pb2, privacy_pb2
from fedwarden.verdicts import Evaluation
from fedwarden.wire.encoding import ENCODING, Encoding
from fedwarden.wire.privacy import PRIVACY_REPORT, PrivacyReport
from fedwarden.wire.progress import Summary
from fedwarden.wire.site_metrics import Metrics, SiteMetrics, SiteReport
from fedwarden_serving.identity import Serial

TRAINING, HELD_OUT = "training", "held_out"
"""The kinds of report, and the columns of `rounds` with their overall figures."""


@dataclass(frozen=True)
class Member:
    """A worker that has joined."""

    evaluates: bool = False
    """Whether it can score a model."""
    screened: bool = False
    """Whether the screen judged its data when it joined, with either result."""
    encoding: Encoding = field(default_factory=Encoding)
    serial: Serial | None = None
    """The certificate with which it last called."""
    privacy: PrivacyReport | None = None
    """What it last said of its privacy budget, if it has one."""


def write_member(db: sqlite3.Connection, client_id: str, member: Member) -> None:
    encoding = ENCODING.encode(member.encoding).SerializeToString()
    privacy = PRIVACY_REPORT.encode(member.privacy).SerializeToString() if member.privacy else b""
    serial = json.dumps(member.serial)
    db.execute(
        "REPLACE INTO members VALUES (?, ?, ?, ?, ?, ?)",
        (client_id, member.evaluates, member.screened, encoding, serial, privacy),
    )


def read_members(db: sqlite3.Connection) -> dict[str, Member]:
    members = {}
    for name, evaluates, screened, packed, text, spent in db.execute("SELECT * FROM members"):
        encoding = ENCODING.decode(encoding_pb2.Encoding.FromString(packed))
        serial = Serial(*found) if (found := json.loads(text)) else None
        report = privacy_pb2.PrivacyReport.FromString(spent)
        privacy = PRIVACY_REPORT.decode(report) if spent else None
        members[name] = Member(bool(evaluates), bool(screened), encoding, serial, privacy)
    return members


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
        f"INSERT OR {conflict} INTO claims VALUES (?, ?, ?, ?, ?, ?, ?)",
        ((number, kind, name, *_columns(report)) for name, report in reports.items()),
    )


def _columns(report: SiteReport) -> tuple[int, str, bool, str]:
    return report.num_examples, _json(report.metrics), report.counted, json.dumps(report.withheld)


def read_reports(db: sqlite3.Connection, number: int, kind: str) -> dict[str, SiteReport]:
    rows = db.execute(
        "SELECT client_id, num_examples, metrics, counted, withheld FROM claims "
        "WHERE round = ? AND kind = ? ORDER BY client_id",
        (number, kind),
    )
    return {
        name: SiteReport(count, json.loads(metrics), bool(counted), tuple(json.loads(withheld)))
        for name, count, metrics, counted, withheld in rows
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
