"""Deriving the webhook's events from a write to the store."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from fedwarden.stores.data_loss import hold_reason
from fedwarden.stores.numbering import Start
from fedwarden.stores.records import Action, Change, Snapshot
from fedwarden.verdicts import Reason, Ruling, Screening, Standing
from fedwarden.wording import some_of
from fedwarden_serving.events import Event, Kind

BACKDOOR = "backdoor"
"""The code of a verdict's reason that makes a suspected backdoor."""
BACKDOOR_FOUND = "backdoor_found"
"""The code of a round's warning that confirms a trigger. Nobody need be rejected for it."""


def cause_of(change: Change) -> Ruling | Action | None:
    """The review or the action that it records. An import records neither."""
    return None if change.restores or len(change.entries) != 1 else change.entries[0].event


def events_of_change(federation: str, before: Snapshot, change: Change) -> Iterator[Event]:
    """`before` holds the change's clients, if it has a cause."""
    lineage = change.lineage or before.lineage
    after = Snapshot(change.federation, change.clients, before.screenings, lineage=lineage)
    if (hold := hold_reason(federation, after)) and not hold_reason(federation, before):
        yield Event(Kind.STORE_HELD, federation, hold)
    if (cause := cause_of(change)) is None:
        return
    for name in change.clients:
        if _is_out(before, name) != _is_out(after, name):
            yield _standing_event(federation, name, after, cause)
    if isinstance(cause, Ruling):
        yield from _backdoors(federation, cause)


def events_of_screening(
    federation: str, before: Snapshot, name: str, screening: Screening
) -> Iterator[Event]:
    after = replace(before, screenings={name: screening})
    if _is_out(before, name) != _is_out(after, name):
        yield _standing_event(federation, name, after, screening)


def events_withheld(federation: str, now: Snapshot, told: Mapping[str, bool]) -> Iterator[Event]:
    """Corrections for the clients whose last event, an exclusion or not, no longer holds."""
    for name, out in told.items():
        if _is_out(now, name) != out and name in now.screenings:
            yield _standing_event(federation, name, now, now.screenings[name])


def _is_out(snapshot: Snapshot, name: str) -> bool:
    """Probation is part of an exclusion, and one that is set for a later round counts from now.

    So this changes only by a write to the client, never by the passing of rounds.
    """
    pending = snapshot.client(name).excluded_from is not None
    return pending or snapshot.standing(name) is not Standing.ACTIVE


def _standing_event(
    federation: str, name: str, after: Snapshot, cause: Ruling | Action | Screening
) -> Event:
    out, standing = _is_out(after, name), after.standing(name)
    details: dict[str, Any] = {"client": name, "standing": standing}
    outcome = "excluded" if out else "readmitted"
    if isinstance(cause, Action):
        details |= {"by": cause.kind, "operator": cause.operator}
        reasons: tuple[Reason, ...] = (Reason(cause.kind, cause.reason),)
        text = f"{cause.operator!r} has {'banned' if standing is Standing.BANNED else outcome} "
        text += f"{name!r}."
    elif isinstance(cause, Screening):
        details |= {"by": "screen"}
        reasons = cause.reasons
        text = f"The screen has {'refused' if out else 'passed'} the data of {name!r}."
    else:
        start = Start.of(cause)
        details |= {"by": "policy", "round": start.number, "enforced": cause.enforced}
        reasons = cause.verdicts[name].reasons if name in cause.verdicts else ()
        when = f"after round {start.number}"
        if standing is Standing.ACTIVE and (first := after.client(name).excluded_from) is not None:
            when = f"from round {start.number_of(first)}, unless its reputation recovers"
        text = f"{name!r} {'is' if cause.enforced else 'would be'} {outcome} {when}."
    message = " ".join([text, *(reason.message for reason in reasons)])
    details["reasons"] = [asdict(reason) for reason in reasons]
    return Event(Kind.EXCLUDED if out else Kind.READMITTED, federation, message, details)


def _backdoors(federation: str, ruling: Ruling) -> Iterator[Event]:
    number = Start.of(ruling).number
    about = {"round": number, "enforced": ruling.enforced}
    for warning in ruling.warnings:
        if warning.code == BACKDOOR_FOUND:
            message = f"Found in round {number}: {warning.message}"
            yield Event(Kind.BACKDOOR_FOUND, federation, message, about)
    suspects = [
        {"client": name, "merged": name in ruling.merged, "message": reason.message}
        for name, verdict in ruling.verdicts.items()
        for reason in verdict.reasons
        if reason.code == BACKDOOR
    ]
    if suspects:
        names = some_of(repr(each["client"]) for each in suspects)
        message = f"In round {number} the policy suspects a backdoor from {names}."
        yield Event(Kind.BACKDOOR, federation, message, {**about, "suspects": suspects})
