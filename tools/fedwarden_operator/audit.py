"""The history as CSV: a row for each verdict, each round spent out, and each operator's action."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import TextIO

from fedwarden.stores.numbering import Numbering
from fedwarden.stores.records import Action, Entry
from fedwarden.verdicts import Ruling, Standing
from fedwarden_operator.cells import cell_of, period_at
from fedwarden_operator.outcomes import ExclusionPeriod

COLUMNS = (
    *("time", "round", "client", "event", "enforced", "share", "ruled_weight", "ruled_scale"),
    *("reputation", "standing", "codes", "explanation", "operator", "reason", "policy"),
    *("request_id", "evidence", "ruled_repair", "warnings", "review", "superseded"),
)
_USERS_TEXT = {
    *("client", "event", "codes", "explanation", "warnings"),
    *("operator", "reason", "policy", "request_id"),
}
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_CONVERTED = re.compile(rf"[\W\d_]|(true|false)\s*$|({_MONTHS})[a-z]*\W*\d", re.IGNORECASE)
# A spreadsheet that splits at semicolons or tabs begins a cell there, whatever the quotes.
_INNER_FORMULA = re.compile(r"""(?<=[;\t\r\n])(?=[ "]*[-=+@'])""")


def as_text(text: str) -> str:
    """With an apostrophe before whatever a spreadsheet could take for a formula, number or date."""
    return "'" * bool(_CONVERTED.match(text)) + _INNER_FORMULA.sub("'", text)


def write_csv(
    file: TextIO,
    entries: Iterable[Entry],
    periods: Mapping[str, Sequence[ExclusionPeriod]],
    numbering: Numbering,
    only: str | None = None,
) -> int:
    """Write every client's rows, or `only` one's, and return their number."""
    writer, written = csv.DictWriter(file, COLUMNS), 0
    writer.writeheader()
    for entry in entries:
        event, time = entry.event, datetime.fromtimestamp(entry.time, UTC)
        if isinstance(event, Action):
            rows = _action_rows(event, only)
        else:
            rows = _review_rows(event, periods, numbering, only)
        for row in rows:
            texts = {key: as_text(str(row[key])) for key in row.keys() & _USERS_TEXT}
            writer.writerow({"time": f"{time:%Y-%m-%dT%H:%M:%SZ}", **row, **texts})
            written += 1
    return written


def _action_rows(action: Action, only: str | None) -> Iterator[dict[str, object]]:
    if only in (None, action.client_id):
        yield {
            "client": action.client_id,
            "event": action.kind,
            "operator": action.operator,
            "reason": action.reason,
        }


def _review_rows(
    ruling: Ruling,
    periods: Mapping[str, Sequence[ExclusionPeriod]],
    numbering: Numbering,
    only: str | None,
) -> Iterator[dict[str, object]]:
    for name in sorted({*ruling.verdicts, *periods}) if only is None else [only]:
        verdict, period = ruling.verdicts.get(name), period_at(periods.get(name, ()), ruling.round)
        if not (verdict or period):
            continue
        cell = cell_of(verdict, ruling.enforced, period)
        row: dict[str, object] = {
            "round": numbering.number(ruling.round),
            "review": ruling.round,
            "superseded": numbering.fate(ruling.round),
            "client": name,
            "event": cell.outcome,
            "enforced": str(ruling.enforced).lower(),
            "share": cell.share,
            "codes": " ".join(reason.code for reason in cell.reasons),
            "explanation": " ".join([cell.text, *(reason.message for reason in cell.reasons)]),
            "policy": ruling.policy,
            "request_id": ruling.request_id,
            "warnings": " ".join(warning.code for warning in ruling.warnings),
        }
        if verdict:
            figures = {
                key: [value if math.isfinite(value) else None for value in values]
                for key, values in verdict.evidence.items()
            }
            row |= {
                "ruled_weight": verdict.weight,
                "ruled_scale": verdict.scale,
                "ruled_repair": verdict.repaired,
                "reputation": verdict.reputation,
                "standing": verdict.standing,
                "evidence": json.dumps(figures, sort_keys=True),
            }
        elif cell.outcome.by_standing:
            row["standing"] = cell.outcome if cell.outcome.by_operator else Standing.EXCLUDED
        yield row
