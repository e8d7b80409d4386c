"""An overview as the plain data that the page draws. Every sentence in it is final."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any, TypeAlias

from fedwarden.policies.evidence import EvidenceField, Interval
from fedwarden.stores.records import Entry
from fedwarden.verdicts import Ruling, Screening, Standing, Verdict
from fedwarden.wire.progress import Status
from fedwarden_operator import figures, pictures, story
from fedwarden_operator.cells import Cell, judged_cell, silent_cell
from fedwarden_operator.chronicle import Chronicle, Stretch
from fedwarden_operator.embeddings import project
from fedwarden_operator.evidence import Evidence
from fedwarden_operator.legends import LEGENDS, legend_name
from fedwarden_operator.overview import Overview
from fedwarden_operator.pictures import picture_address, picture_of
from fedwarden_operator.summary import banner, standing_label, summary, warnings
from fedwarden_operator.treatments import Treatment
from fedwarden_operator.wording import labels, moment

Plain: TypeAlias = dict[str, Any]

_CURVE_ROUNDS = 1000


def view(overview: Overview, after: int = 0, *, earlier: Iterable[Entry] = ()) -> Plain:
    """`after` leaves out the rounds that a page has. `earlier` is the history before them all."""
    chronicle = Chronicle(chain(earlier, overview.entries))
    first = min((ruling.round for _, ruling in overview.reviews()), default=1)
    rounds = [
        round_view(entry, entry.event)
        for entry in overview.entries
        if isinstance(entry.event, Ruling) and entry.revision > after
    ]
    return present_view(overview, chronicle, first) | {"rounds": rounds}


def present_view(overview: Overview, chronicle: Chronicle, first: int) -> Plain:
    """All that a new round can change, for a page that shows the rounds from `first`."""
    names = sorted({*overview.client_ids, *chronicle.last_judged})
    short, points = labels(names), project(overview.snapshot.screenings)
    clients: list[Plain] = [
        _client(overview, chronicle, name, first)
        | {
            "label": short[name],
            "screening": _screening(overview.snapshot.screenings.get(name), points.get(name)),
        }
        for name in names
    ]
    neediest = min(
        clients,
        key=lambda each: (chronicle.last_faulted.get(each["id"], 0) < first, each["rank"]),
        default=None,
    )
    return {
        "federation": overview.federation,
        "revision": overview.snapshot.federation.revision,
        "summary": list(summary(overview).items()),
        "banner": banner(overview),
        "problems": list(overview.problems),
        "warnings": warnings(overview),
        "first": first,
        "stretches": [
            each._asdict() | {"title": _title(each, each is chronicle.stretches[0])}
            for each in chronicle.stretches
            if each.last >= first
        ],
        "treatments": {
            each: {"label": each.label, "byStanding": each.by_standing} for each in Treatment
        },
        "picture": {"title": pictures.TITLE, "caption": pictures.CAPTION},
        "silence": _cell(Cell()),
        "legends": {
            name: {key: _gauge(gauge) for key, gauge in legend.items() if gauge}
            for name, legend in LEGENDS.items()
        },
        "clients": clients,
        "opening": neediest and neediest["id"],
        **progress_view(overview.progress),
    }


def round_view(entry: Entry, ruling: Ruling) -> Plain:
    """What never changes once a round is reviewed."""
    evidence = Evidence(ruling)
    return {
        "number": ruling.round,
        "revision": entry.revision,
        "request": ruling.request_id,
        "time": moment(entry.time),
        "warnings": [reason.message for reason in ruling.warnings],
        "legend": legend_name(ruling),
        "figures": [[name, _span(evidence.others(name))] for name in evidence.names],
        "unlisted": {key: _gauge(gauge) for key, gauge in evidence.unlisted.items()},
        "verdicts": [
            _verdict(each, ruling.enforced, evidence) for each in ruling.verdicts.values()
        ],
    }


def progress_view(status: Status | None) -> Plain:
    """What only the aggregator knows."""
    if status is None:
        return {"training": [], "curves": [], "tables": [], "best": None}

    def points(values: Mapping[int, float]) -> list[tuple[int, float | None]]:
        return [(number, _number(value)) for number, value in values.items()]

    best = status.best
    return {
        "training": [
            [each.request_id, each.round, each.evaluation and _number(each.evaluation.accuracy)]
            for each in status.history
        ],
        "curves": [
            {
                "source": curve.source,
                "metric": curve.metric,
                "overall": points(curve.overall),
                "sites": [(name, points(values)) for name, values in curve.sites.items()],
            }
            for curve in figures.curves(status.history[-_CURVE_ROUNDS:])
        ],
        "tables": list(map(asdict, figures.site_tables(status))),
        "best": best
        and best.summary
        and {"source": best.source, "metric": best.metric, "round": best.summary.round},
    }


def _client(overview: Overview, chronicle: Chronicle, name: str, first: int) -> Plain:
    snapshot = overview.snapshot
    standing, reputation = snapshot.standing(name), snapshot.client(name).counters.reputation
    rounds = (each.get(name, 0) for each in (chronicle.last_faulted, chronicle.last_judged))
    return {
        "id": name,
        "active": standing is Standing.ACTIVE,
        "standing": standing_label(standing, overview.observe_only),
        "rank": round(reputation, 2) - (standing is not Standing.ACTIVE),
        "focus": next((each for each in rounds if each >= first), snapshot.federation.rounds),
        "text": story.standing_text(snapshot, name, overview.observe_only),
        "advice": chronicle.advice(name, snapshot),
        "actions": [story.action_text(deed.acted) for deed in chronicle.deeds(name)],
        "spells": [
            {"first": each.first, "last": each.last, "cause": each.cause} | _cell(silent_cell(each))
            for each in chronicle.spells(name, snapshot)
            if each.last >= first
        ],
    }


def _title(stretch: Stretch, earliest: bool) -> str:
    mode = "Enforced" if stretch.enforced else "Observe-only"
    return mode if earliest else f"{mode} from round {stretch.first}"


def _cell(cell: Cell) -> Plain:
    reasons = [[reason.code, reason.message] for reason in cell.reasons]
    return {"treatment": cell.treatment, "text": cell.text, "reasons": reasons}


def _gauge(gauge: EvidenceField) -> Plain:
    return {
        "title": gauge.title,
        "meaning": gauge.meaning,
        "limit": gauge.limit,
        "marks": gauge.marks,
    }


def _verdict(verdict: Verdict, enforced: bool, evidence: Evidence) -> list[Any]:
    """A list, since there is one for each cell of the map. It ends with what few cells have."""
    name, cell = verdict.client_id, judged_cell(verdict, enforced)
    values = evidence.figures(name)
    rare = {
        "reasons": _cell(cell)["reasons"],
        "picture": (picture := picture_of(verdict)) and picture_address(picture),
        "deciding": evidence.deciding(name),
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
        cell.treatment,
        cell.text,
        _number(verdict.reputation),
        _number(cell.share),
        [_figure(values.get(figure)) for figure in evidence.names],
        {key: value for key, value in rare.items() if value},
    ]


def _screening(screening: Screening | None, point: Sequence[float] | None) -> Plain | None:
    if screening is None:
        return None
    return {
        "accepted": screening.accepted,
        "score": _number(screening.score),
        "threshold": _number(screening.threshold),
        "text": story.screening_text(screening),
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
