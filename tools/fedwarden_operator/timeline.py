"""A federation's history, reduced to why each client was kept out in any round."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from fedwarden.stores.numbering import Numbering, Start
from fedwarden.stores.records import Action, Entry, Snapshot
from fedwarden.verdicts import Ruling, Standing, Verdict
from fedwarden_operator.backdoors import BackdoorLog
from fedwarden_operator.client_history import ActionEvent
from fedwarden_operator.outcomes import (
    ExclusionPeriod,
    Outcome,
    codes_of,
    has_reputation,
    outcome_of,
)
from fedwarden_operator.overview import Overview
from fedwarden_operator.reductions import Reductions
from fedwarden_operator.repairs import RepairTally
from fedwarden_operator.restrictions import (
    UNKNOWN,
    ClientPast,
    Restriction,
    StandingChange,
    Transition,
)
from fedwarden_operator.rollback_advice import RollbackAdvisor


class ModeSpan(NamedTuple):
    """Rounds in a row that were all enforced, or all only observed."""

    first: int
    last: int
    enforced: bool


class Timeline:
    """Takes entries oldest first. It only counts ordinary verdicts, so any history fits."""

    def __init__(self, entries: Iterable[Entry] = (), restart: Start | None = None) -> None:
        self.numbering = Numbering(restart=restart)
        self.modes: list[ModeSpan] = []
        self.last_judged: dict[str, int] = {}
        """The round of each client's last verdict."""
        self.last_rejected: dict[str, int] = {}
        """The last round in which an active client's update was rejected, or would have been."""
        self.reductions: defaultdict[str, Reductions] = defaultdict(Reductions)
        self.backdoors = BackdoorLog(numbering=self.numbering)
        self._advisor = RollbackAdvisor(self.numbering)
        self._repairs: defaultdict[tuple[str, bool], RepairTally] = defaultdict(RepairTally)
        self._transitions: defaultdict[str, list[Transition]] = defaultdict(list)
        self._last_reviewed: dict[str, int] = {}
        self._revision, self._next_round = 0, 1
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        if entry.revision != self._revision + 1:
            self._next_round = UNKNOWN
        self._revision, event = entry.revision, entry.event
        if isinstance(event, Action):
            action = ActionEvent(self._next_round, entry.time, event)
            self._transitions[event.client_id].append(action)
            if event.kind in ("pardon", "vouch"):
                self._advisor.reset(event.client_id)
            return
        self._next_round, first = event.round + 1, event.round
        if self.modes and self.modes[-1].enforced == event.enforced:
            first = self.modes.pop().first
        self.modes.append(ModeSpan(first, event.round, event.enforced))
        self.numbering.add(event)
        self._advisor.add(event)
        self.backdoors.add(event)
        for verdict in event.verdicts.values():
            self._add_verdict(event, verdict)

    def actions(self, client_id: str) -> list[ActionEvent]:
        return [t for t in self._transitions.get(client_id, ()) if isinstance(t, ActionEvent)]

    def advice(self, client_id: str, overview: Overview) -> str:
        """How far to roll back for a client that taught a backdoor, or is kept out."""
        kept = overview.progress.checkpoints if overview.progress else ()
        if teacher := self._advisor.teacher(client_id):
            return teacher.advice(self.numbering, kept)
        suspect, record = self._advisor.of(client_id), overview.snapshot.client(client_id)
        out = record.banned or record.revoked or record.excluded_from is not None
        return suspect.advice(self.numbering, kept) if suspect and out else ""

    def repairs(self, client_id: str, classes: Sequence[str]) -> str:
        """How the client's updates were repaired while the federation was in its present mode."""
        enforced = not self.modes or self.modes[-1].enforced
        return self._repairs.get((client_id, enforced), RepairTally()).text(enforced, classes)

    def periods(self, client_id: str, snapshot: Snapshot) -> list[ExclusionPeriod]:
        """The client's periods of exclusion, in order and without overlaps."""
        restrictions = ClientPast(
            self._transitions.get(client_id, []),
            snapshot.client(client_id),
            snapshot.screenings.get(client_id),
            self._last_reviewed.get(client_id, 0),
            self.numbering,
        ).restrictions()
        periods: list[ExclusionPeriod] = []
        for mode in self.modes:
            begun = UNKNOWN if mode is self.modes[0] else mode.first
            for first, last, restriction in _prevailing(restrictions, mode.first, mode.last):
                if not mode.enforced and restriction.outcome is Outcome.ABSENT:
                    continue
                outcome, text = _describe(restriction, mode.enforced, begun, self.numbering)
                about = outcome, text, restriction.cause, restriction.reasons
                joins = periods and periods[-1] == ExclusionPeriod(
                    periods[-1].first, first - 1, *about
                )
                periods.append(
                    ExclusionPeriod(periods.pop().first if joins else first, last, *about)
                )
        return periods

    def _add_verdict(self, ruling: Ruling, verdict: Verdict) -> None:
        name, codes = verdict.client_id, codes_of(verdict)
        self.last_judged[name] = ruling.round
        self._repairs[name, ruling.enforced].add(verdict)
        self.reductions[name].add(ruling, verdict)
        if outcome_of(verdict, ruling.enforced).rejects_update:
            self.last_rejected[name] = ruling.round
        if not has_reputation(verdict):
            return
        before = next((each for each in Standing if each in codes), Standing.ACTIVE)
        latest = self._transitions[name][-1] if self._transitions.get(name) else None
        was_out = isinstance(latest, StandingChange) and latest.after is not Standing.ACTIVE
        changes = {before, verdict.standing} != {Standing.ACTIVE} or was_out
        if changes and not (was_out and before is Standing.EXCLUDED):
            earliest = name not in self._last_reviewed
            after = verdict.standing
            change = StandingChange(ruling.round, before, after, verdict.reasons, earliest)
            self._transitions[name].append(change)
        self._last_reviewed[name] = ruling.round


def _prevailing(
    ranked: list[Restriction], first: int, last: int
) -> Iterator[tuple[int, int, Restriction]]:
    """Split the rounds from `first` to `last` by which restriction is the first to cover them."""
    live = [each for each in ranked if max(each.first, first) <= min(each.last, last)]
    cuts = {first, last + 1, *(each.first for each in live), *(each.last + 1 for each in live)}
    for start, end in pairwise(sorted(cut for cut in cuts if first <= cut <= last + 1)):
        if restriction := next((each for each in live if each.first <= start <= each.last), None):
            yield start, end - 1, restriction


def _describe(
    restriction: Restriction, enforced: bool, begun: int, numbering: Numbering
) -> tuple[Outcome, str]:
    """A round in which the client sent no update. The current mode began in round `begun`."""
    outcome, since = restriction.outcome, restriction.since
    if outcome is Outcome.ABSENT:
        return outcome, f"{outcome.label}."
    if not outcome.by_operator:
        if not enforced:
            would = f"If enforced, it would have been {outcome.label.lower()}"
            return Outcome.ABSENT, f"{Outcome.ABSENT.label}. {would}."
        if begun > since:
            began = f"enforcement began in round {numbering.name(begun)}"
            return outcome, f"{outcome.label} since {began}."
    start = f"round {numbering.name(since)}" if since else "a round that is not on record"
    return outcome, f"{outcome.label} since {start}."
