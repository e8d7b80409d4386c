"""What kept a client from counting, and over which rounds: a ban, the screen or the policy."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from fedwarden.stores.records import ClientRecord
from fedwarden.stores.screening_history import refusals_of
from fedwarden.verdicts import Reason, Screening, Standing
from fedwarden_operator.story import Acted
from fedwarden_operator.treatments import Treatment
from fedwarden_operator.wording import moment

EARLIER = 0
"""In place of a round that the history does not tell."""
ONWARD = sys.maxsize


@dataclass(frozen=True)
class Deed:
    """An operator's action, and the first round that it affects."""

    round: int
    acted: Acted

    @property
    def kind(self) -> str:
        return self.acted.action.kind


@dataclass(frozen=True)
class Hearing:
    """A verdict of the policy before or after which the client was not active."""

    round: int
    before: Standing
    after: Standing
    reasons: tuple[Reason, ...]
    earliest: bool
    """Whether it is the history's first verdict on the client."""


Turn: TypeAlias = Deed | Hearing


@dataclass(frozen=True)
class Bar:
    """Rounds in a row under one cause."""

    first: int
    last: int
    treatment: Treatment
    """Of a round without an update, where it is enforced."""
    since: int
    """When the client last began to be out for this cause."""
    cause: str = ""
    reasons: tuple[Reason, ...] = ()


def bans(turns: Sequence[Turn], record: ClientRecord, heard: int) -> Iterator[Bar]:
    """`heard` is the last round in which the policy judged the client, if the history has one."""
    bar = None
    for deed in (each for each in turns if isinstance(each, Deed)):
        if bar and deed.kind in ("ban", "pardon"):
            yield replace(bar, last=deed.round - 1)
        if deed.kind == "ban":
            since = bar.since if bar else deed.round
            action, time = deed.acted.action, moment(deed.acted.time)
            cause = f"It was banned by {action.operator} at {time}. Reason: {action.reason}"
            bar = Bar(deed.round, ONWARD, Treatment.BANNED, since, cause)
        elif deed.kind == "pardon":
            bar = None
    if record.banned:
        cause = "The history no longer says who banned it, or why."
        yield bar or Bar(heard + 1, ONWARD, Treatment.BANNED, EARLIER, cause)


def refusals(
    turns: Sequence[Turn], record: ClientRecord, screening: Screening | None, heard: int
) -> Iterator[Bar]:
    """The screen's refusals, less the rounds in which an operator vouched."""
    for refusal in refusals_of(screening):
        start, end = refusal.first_round, refusal.last_round or ONWARD
        cause = "The screen refused its data."
        if end < ONWARD:
            cause += f" It passed before round {end + 1}."
        for first, last in _unvouched(turns, record):
            # A refusal that stands, and has no recorded start, came after the last review.
            unknown = heard + 1 if not start and end == ONWARD and not first else EARLIER
            since = max(first, start)
            span = max(since, unknown), min(last, end)
            yield Bar(*span, Treatment.SCREENED_OUT, since, cause, refusal.reasons)


def exclusions(turns: Sequence[Turn], record: ClientRecord, heard: int) -> Iterator[Bar]:
    """The policy's exclusions, cut at each trial."""
    bar, forgiven = None, EARLIER
    for turn in turns:
        if isinstance(turn, Hearing):
            if bar is None and turn.before is not Standing.ACTIVE:
                bar = _excluded(EARLIER if turn.earliest else turn.round, EARLIER)
            if bar and turn.before is Standing.EXCLUDED:
                continue
            if bar:
                yield _ended(bar, turn.round, f"Its next trial came in round {turn.round}.")
            bar = _after(turn, bar)
        elif turn.kind in ("pardon", "vouch"):
            if bar:
                yield _ended(bar, turn.round, f"An operator ended that before round {turn.round}.")
            bar, forgiven = None, turn.round
    if record.excluded_from is None:
        return
    first = max(record.excluded_from, heard + 1, forgiven)
    bar = bar or _excluded(first, first if heard else EARLIER)
    if (trial := record.probation_from) is None:
        yield _ended(bar, ONWARD, "It gets no trial: only a pardon ends that.")
    else:
        yield _ended(bar, trial, f"Its next trial is from round {trial}.")
        yield _on_probation(replace(bar, first=max(bar.first, trial)))


def _unvouched(turns: Sequence[Turn], record: ClientRecord) -> Iterator[tuple[int, int]]:
    deeds = [each for each in turns if isinstance(each, Deed) and each.kind.endswith("vouch")]
    vouched = deeds[0].kind == "unvouch" if deeds else record.vouched
    first = EARLIER
    for deed in deeds:
        if not vouched:
            yield first, deed.round - 1
        first, vouched = deed.round, deed.kind == "vouch"
    if not vouched:
        yield first, ONWARD


def _excluded(first: int, since: int) -> Bar:
    cause = "Its earlier verdicts called for its exclusion."
    return Bar(first, ONWARD, Treatment.EXCLUDED, since, cause)


def _after(hearing: Hearing, bar: Bar | None) -> Bar | None:
    if hearing.after is Standing.ACTIVE:
        return None
    number, reasons = hearing.round, tuple(r for r in hearing.reasons if r.code != "probation")
    since, cause = number + 1, f"The verdict of round {number} called for its exclusion."
    if bar:
        since, cause = bar.since, f"It failed a trial in round {number}."
    following = Bar(number + 1, ONWARD, Treatment.EXCLUDED, since, cause, reasons)
    return following if hearing.after is Standing.EXCLUDED else _on_probation(following)


def _on_probation(bar: Bar) -> Bar:
    cause = "It is on probation, where its updates are judged but not used."
    return replace(bar, treatment=Treatment.ABSENT, cause=cause, reasons=())


def _ended(bar: Bar, before: int, how: str) -> Bar:
    return replace(bar, last=before - 1, cause=f"{bar.cause} {how}")
