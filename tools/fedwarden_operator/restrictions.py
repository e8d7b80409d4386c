"""What kept a client from counting, and over which rounds: an operator, screen or policy."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from fedwarden.stores.numbering import Numbering
from fedwarden.stores.records import ClientRecord
from fedwarden.stores.screening_history import refusals_of
from fedwarden.verdicts import Reason, Screening, Standing
from fedwarden_operator.client_history import ActionEvent
from fedwarden_operator.formatting import utc_time
from fedwarden_operator.outcomes import Outcome

UNKNOWN = 0
"""Stands for a round that the history does not record."""
OPEN_ENDED = sys.maxsize
_ACTIONS = {Outcome.BANNED: ("ban", "pardon"), Outcome.REVOKED: ("revoke", "reinstate")}
"""The kinds of action that begin and end each restriction."""


@dataclass(frozen=True)
class StandingChange:
    """A verdict on a client that was not active before it, after it, or both."""

    round: int
    before: Standing
    after: Standing
    reasons: tuple[Reason, ...]
    earliest: bool
    """Whether it is the history's first verdict on the client."""


Transition: TypeAlias = ActionEvent | StandingChange


@dataclass(frozen=True)
class Restriction:
    """Consecutive rounds in which a client was kept out for one cause."""

    first: int
    last: int
    outcome: Outcome
    """The outcome of such a round, if it was enforced and the client sent no update."""
    since: int
    """The round in which the client was first kept out for this cause, counting across trials."""
    cause: str = ""
    reasons: tuple[Reason, ...] = ()


@dataclass(frozen=True)
class ClientPast:
    """What is known of one client, from which its restrictions follow."""

    transitions: Sequence[Transition]
    record: ClientRecord
    screening: Screening | None
    last_reviewed: int
    """The last round in which the policy judged it, or 0 if the history has none."""
    numbering: Numbering

    def restrictions(self) -> list[Restriction]:
        """They may overlap. Each takes precedence over those after it."""
        revocations = self._by_operator(Outcome.REVOKED, self.record.revoked)
        bans = self._by_operator(Outcome.BANNED, self.record.banned)
        return [*revocations, *bans, *self._refusals(), *self._exclusions()]

    def _actions(self, *kinds: str) -> list[ActionEvent]:
        return [
            t for t in self.transitions if isinstance(t, ActionEvent) and t.action.kind in kinds
        ]

    def _by_operator(self, outcome: Outcome, stands: bool) -> Iterator[Restriction]:
        begins, ends = _ACTIONS[outcome]
        ban = None
        for each in self._actions(begins, ends):
            if ban:
                yield replace(ban, last=each.round - 1)
            since = ban.since if ban else each.round
            action, time = each.action, utc_time(each.time)
            cause = f"It was {outcome} by {action.operator} at {time}. Reason: {action.reason}"
            following = Restriction(each.round, OPEN_ENDED, outcome, since, cause)
            ban = following if each.action.kind == begins else None
        if stands:
            first = self.last_reviewed + 1
            cause = f"The history no longer says who {outcome} it, or why."
            yield ban or Restriction(first, OPEN_ENDED, outcome, UNKNOWN, cause)

    def _refusals(self) -> Iterator[Restriction]:
        """The screen's refusals, without the rounds in which an operator vouched for the client."""
        for refusal in refusals_of(self.screening):
            start, end = refusal.first_round, refusal.last_round or OPEN_ENDED
            cause = "The screen refused its data."
            if end < OPEN_ENDED:
                cause += f" It passed before round {self.numbering.name(end + 1)}."
            for first, last in self._unvouched():
                since = max(first, start)
                # A refusal that stands, and has no recorded start, came after the last review.
                undated = since == UNKNOWN and end == OPEN_ENDED
                span = self.last_reviewed + 1 if undated else since, min(last, end)
                yield Restriction(*span, Outcome.SCREENED_OUT, since, cause, refusal.reasons)

    def _unvouched(self) -> Iterator[tuple[int, int]]:
        actions = self._actions("vouch", "unvouch")
        vouched = actions[0].action.kind == "unvouch" if actions else self.record.vouched
        first = UNKNOWN
        for each in actions:
            if not vouched:
                yield first, each.round - 1
            first, vouched = each.round, each.action.kind == "vouch"
        if not vouched:
            yield first, OPEN_ENDED

    def _exclusions(self) -> Iterator[Restriction]:
        """The policy's exclusions, split at each trial."""
        current, forgiven, name = None, UNKNOWN, self.numbering.name
        for each in self.transitions:
            number = each.round
            if isinstance(each, StandingChange):
                if current is None and each.before is not Standing.ACTIVE:
                    current = _excluded(UNKNOWN if each.earliest else number, UNKNOWN)
                if current and each.before is Standing.EXCLUDED:
                    continue
                if current:
                    yield _ended(current, number, f"Its next trial came in round {name(number)}.")
                current = _after(each, current, name(number))
            elif each.action.kind in ("pardon", "vouch"):
                if current:
                    how = f"An operator ended that before round {name(number)}."
                    yield _ended(current, number, how)
                current, forgiven = None, number
        if self.record.excluded_from is None:
            return
        first = max(self.record.excluded_from, self.last_reviewed + 1, forgiven)
        current = current or _excluded(first, first if self.last_reviewed else UNKNOWN)
        if (trial := self.record.probation_from) is None:
            yield _ended(current, OPEN_ENDED, "It gets no trial: only a pardon ends that.")
        else:
            yield _ended(current, trial, f"Its next trial is from round {name(trial)}.")
            yield _on_probation(replace(current, first=max(current.first, trial)))


def _excluded(first: int, since: int) -> Restriction:
    cause = "Its earlier verdicts called for its exclusion."
    return Restriction(first, OPEN_ENDED, Outcome.EXCLUDED, since, cause)


def _after(
    change: StandingChange, restriction: Restriction | None, name: str
) -> Restriction | None:
    if change.after is Standing.ACTIVE:
        return None
    number, reasons = change.round, tuple(r for r in change.reasons if r.code != "probation")
    since, cause = number + 1, f"The verdict of round {name} called for its exclusion."
    if restriction:
        since, cause = restriction.since, f"It failed a trial in round {name}."
    following = Restriction(number + 1, OPEN_ENDED, Outcome.EXCLUDED, since, cause, reasons)
    return following if change.after is Standing.EXCLUDED else _on_probation(following)


def _on_probation(restriction: Restriction) -> Restriction:
    cause = "It is on probation, where its updates are judged but not used."
    return replace(restriction, outcome=Outcome.ABSENT, cause=cause, reasons=())


def _ended(restriction: Restriction, before: int, how: str) -> Restriction:
    return replace(restriction, last=before - 1, cause=f"{restriction.cause} {how}")
