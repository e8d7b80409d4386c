"""An overview as the plain data that the page draws. Every sentence in it is final."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any, TypeAlias

from fedwarden.policies.evidence import EvidenceField, Interval
from fedwarden.stores.numbering import Fate, Numbering
from fedwarden.stores.records import Entry
from fedwarden.verdicts import Ruling, Screening, Standing, Verdict
from fedwarden.wire.progress import Status
from fedwarden_operator import client_history, metrics
from fedwarden_operator.backdoors import not_searched
from fedwarden_operator.cells import Cell, no_update_cell, verdict_cell
from fedwarden_operator.embeddings import project
from fedwarden_operator.evidence import Evidence
from fedwarden_operator.evidence_schemas import SCHEMAS
from fedwarden_operator.formatting import labels, rounds_text, utc_time
from fedwarden_operator.outcomes import Outcome
from fedwarden_operator.overview import Overview
from fedwarden_operator.silent_workers import silent_lines
from fedwarden_operator.summary import banner, repairs, standing_label, summary, warnings
from fedwarden_operator.timeline import ModeSpan, Timeline
from fedwarden_operator.trigger_evidence import TITLE, TriggerEvidence, picture_url

Json: TypeAlias = dict[str, Any]

_CURVE_ROUNDS = 1000
_FATES = {
    Fate.STANDS: "",
    Fate.UNDONE: "A rollback undid this round: its updates are not in the model. Its verdicts "
    "still count toward reputations.",
    Fate.EARLIER_RUN: "This round belongs to an earlier run of the aggregator.",
}


def view(overview: Overview, earlier: Iterable[Entry] = (), classes: Sequence[str] = ()) -> Json:
    """`earlier` is the history before the overview's rounds."""
    timeline = Timeline(chain(earlier, overview.entries), overview.restart)
    first = min((ruling.round for _, ruling in overview.reviews()), default=1)
    rounds = [
        round_view(entry, entry.event)
        for entry in overview.entries
        if isinstance(entry.event, Ruling)
    ]
    return current_view(overview, timeline, first, classes) | {"rounds": rounds}


def current_view(
    overview: Overview, timeline: Timeline, first: int, classes: Sequence[str]
) -> Json:
    """All that a new round can change, for a page that shows the rounds from `first`."""
    names = sorted({*overview.client_ids, *timeline.last_judged})
    short, points = labels(names), project(overview.snapshot.screenings)
    clients: list[Json] = [
        _client(overview, timeline, name, first)
        | {
            "label": short[name],
            "repairs": timeline.repairs(name, classes),
            "screening": _screening(overview.snapshot.screenings.get(name), points.get(name)),
        }
        for name in names
    ]
    silent = silent_lines(overview.progress) if overview.progress else {}
    most_suspect = min(
        clients,
        key=lambda each: (timeline.last_rejected.get(each["id"], 0) < first, each["rank"]),
        default=None,
    )
    return {
        "federation": overview.federation,
        "summary": [*summary(overview, classes).items(), *silent.items()],
        "repairs": repairs(overview, classes),
        "classes": list(classes),
        "reputationNote": client_history.reputation_note(overview.snapshot),
        "banner": banner(overview),
        "problems": list(overview.problems),
        "warnings": warnings(overview),
        "backdoors": [one.text for one in timeline.backdoors.found(overview.snapshot.federation)],
        "notSearched": not_searched(overview),
        "first": first,
        "stretches": [
            _stretch(each, timeline.numbering)
            for each in timeline.numbering.stretches(first, overview.snapshot.federation.rounds)
        ],
        "source": overview.source,
        "modes": [
            each._asdict() | {"title": _title(each, timeline)}
            for each in timeline.modes
            if each.last >= first
        ],
        "outcomes": {
            each: {"label": each.label, "byStanding": each.by_standing} for each in Outcome
        },
        "triggerTitle": TITLE,
        "noUpdate": _cell(Cell()),
        "schemas": {
            name: {key: _field(field) for key, field in schema.items() if field}
            for name, schema in SCHEMAS.items()
        },
        "clients": clients,
        "opening": most_suspect and most_suspect["id"],
        **progress_view(overview.progress, classes),
    }


def round_view(entry: Entry, ruling: Ruling) -> Json:
    """What never changes once a round is reviewed."""
    evidence = Evidence(ruling, entry.evidence_version)
    return {
        "number": ruling.round,
        "revision": entry.revision,
        "request": ruling.request_id,
        "time": utc_time(entry.time),
        "warnings": [reason.message for reason in ruling.warnings],
        "schema": evidence.schema_name,
        "figures": [[name, _span(evidence.others(name))] for name in evidence.names],
        "unlisted": {key: _field(field) for key, field in evidence.unlisted.items()},
        "verdicts": [
            _verdict(each, ruling.enforced, evidence) for each in ruling.verdicts.values()
        ],
    }


def progress_view(status: Status | None, classes: Sequence[str]) -> Json:
    """What only the aggregator knows."""
    if status is None:
        return {"training": [], "curves": [], "tables": [], "best": None}

    def points(values: Mapping[int, float]) -> list[tuple[int, float | None]]:
        return [(number, _number(value)) for number, value in values.items()]

    best = status.best
    return {
        "training": [
            [each.request_id, each.evaluation and _number(each.evaluation.accuracy)]
            for each in status.history
        ],
        "curves": [
            {
                "source": curve.source,
                "metric": curve.metric,
                "note": metrics.positive_note([curve.metric], classes),
                "overall": points(curve.overall),
                "sites": [(name, points(values)) for name, values in curve.sites.items()],
            }
            for curve in metrics.curves(status.history[-_CURVE_ROUNDS:])
        ],
        "tables": list(map(asdict, metrics.site_tables(status, classes))),
        "best": best
        and best.summary
        and {"source": best.source, "metric": best.metric, "round": best.summary.round},
    }


def _client(overview: Overview, timeline: Timeline, name: str, first: int) -> Json:
    snapshot = overview.snapshot
    standing, reputation = snapshot.standing(name), snapshot.client(name).counters.reputation
    reductions = timeline.reductions[name]
    rounds = timeline.last_rejected.get(name, 0), reductions.last, timeline.last_judged.get(name, 0)
    return {
        "id": name,
        "active": standing is Standing.ACTIVE,
        "standing": standing_label(overview, name),
        "rank": round(reputation, 2) - reductions.ongoing - 3 * (standing is not Standing.ACTIVE),
        "focus": next((each for each in rounds if each >= first), snapshot.federation.rounds),
        "text": client_history.standing_text(overview, name, timeline.numbering),
        "reductions": reductions.text(timeline.numbering),
        "advice": timeline.advice(name, overview),
        "actions": [client_history.action_text(each) for each in timeline.actions(name)],
        "periods": [
            {"first": each.first, "last": each.last, "cause": each.cause}
            | _cell(no_update_cell(each))
            for each in timeline.periods(name, snapshot)
            if each.last >= first
        ],
    }


def _stretch(reviews: range, numbering: Numbering) -> Json:
    """Reviews in a row, which the page places by their own count and labels as rounds."""
    first, last = reviews[0], reviews[-1]
    fate, numbers = numbering.fate(first), (numbering.number(first), numbering.number(last))
    return {
        "first": first,
        "last": last,
        "number": numbers[0],
        "note": fate.note,
        "title": rounds_text(*numbers, fate.note),
        "meaning": _FATES[fate],
    }


def _title(mode: ModeSpan, timeline: Timeline) -> str:
    label = "Enforced" if mode.enforced else "Observe-only"
    since = f" from round {timeline.numbering.name(mode.first)}"
    return label if mode is timeline.modes[0] else label + since


def _cell(cell: Cell) -> Json:
    reasons = [[reason.code, reason.message] for reason in cell.reasons]
    return {"outcome": cell.outcome, "text": cell.text, "reasons": reasons}


def _field(field: EvidenceField) -> Json:
    return {
        "title": field.title,
        "meaning": field.meaning,
        "limit": field.limit,
        "marks": field.marks,
    }


def _verdict(verdict: Verdict, enforced: bool, evidence: Evidence) -> list[Any]:
    """A list, since there is one for each cell of the map. It ends with what few cells have."""
    name, cell = verdict.client_id, verdict_cell(verdict, enforced)
    values, trigger = evidence.figures(name), TriggerEvidence.of(verdict)
    rare = {
        "reasons": _cell(cell)["reasons"],
        "trigger": trigger and [trigger.caption, trigger.picture and picture_url(trigger.picture)],
        "deciding": evidence.deciding(name),
        "applied": {key: _field(field) for key, field in evidence.applied(name).items()},
        "others": {
            figure: _span(others)
            for figure in evidence.names
            if (others := evidence.others(figure, name)) != evidence.others(figure)
        },
        "byClass": [
            {key: [*map(_number, each)] for key, each in table.columns.items()}
            for table in evidence.class_tables(name)
        ],
    }
    return [
        name,
        cell.outcome,
        cell.text,
        _number(verdict.reputation),
        _number(cell.share),
        [_figure(values.get(figure)) for figure in evidence.names],
        {key: value for key, value in rare.items() if value},
    ]


def _screening(screening: Screening | None, point: Sequence[float] | None) -> Json | None:
    if screening is None:
        return None
    return {
        "accepted": screening.accepted,
        "score": _number(screening.score),
        "threshold": _number(screening.threshold),
        "text": client_history.screening_text(screening),
        "point": point and [_number(value) for value in point],
    }


def _span(span: Interval | None) -> list[float | str | None] | None:
    return span and [_figure(end) for end in span]


def _figure(value: float | None) -> float | str | None:
    """Rounded as `explain` rounds it. It is text if JSON has no such number."""
    if value is None:
        return None
    return f"{value:.3g}" if _number(value) is None else float(f"{value:.3g}")


def _number(value: float) -> float | None:
    return float(f"{value:.4g}") if math.isfinite(value) and abs(value) < 1e300 else None
