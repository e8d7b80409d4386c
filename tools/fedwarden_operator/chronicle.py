"""The history, reduced to what says why each client was out in any round."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from fedwarden.stores.records import Action, Entry, Snapshot
from fedwarden.verdicts import Ruling, Standing, Verdict
from fedwarden_operator import bars
from fedwarden_operator.bars import EARLIER, Bar, Deed, Hearing, Turn
from fedwarden_operator.story import Acted
from fedwarden_operator.suspicion import Suspicions
from fedwarden_operator.treatments import Spell, Treatment, codes_of, has_reputation, treatment_of


class Stretch(NamedTuple):
    """Rounds in a row that were all enforced, or all only observed."""

    first: int
    last: int
    enforced: bool


class Chronicle:
    """Takes entries oldest first. An ordinary verdict takes no room, so any history fits."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.stretches: list[Stretch] = []
        self.last_judged: dict[str, int] = {}
        """The round of each client's last verdict."""
        self.last_faulted: dict[str, int] = {}
        """The last round in which an active client's update was rejected, or would have been."""
        self._suspicions = Suspicions()
        self._turns: defaultdict[str, list[Turn]] = defaultdict(list)
        self._heard: dict[str, int] = {}
        self._revision, self._coming = 0, 1
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        if entry.revision != self._revision + 1:
            self._coming = EARLIER
        self._revision, event = entry.revision, entry.event
        if isinstance(event, Action):
            self._turns[event.client_id].append(Deed(self._coming, Acted(entry.time, event)))
            if event.kind in ("pardon", "vouch"):
                self._suspicions.forgive(event.client_id)
            return
        self._coming, first = event.round + 1, event.round
        if self.stretches and self.stretches[-1].enforced == event.enforced:
            first = self.stretches.pop().first
        self.stretches.append(Stretch(first, event.round, event.enforced))
        self._suspicions.hear(event)
        for verdict in event.verdicts.values():
            self._hear(event, verdict)

    def deeds(self, client_id: str) -> list[Deed]:
        return [turn for turn in self._turns.get(client_id, ()) if isinstance(turn, Deed)]

    def advice(self, client_id: str, snapshot: Snapshot) -> str:
        """How far to roll back for a client that is excluded or banned, or nothing."""
        suspicion, record = self._suspicions.of(client_id), snapshot.client(client_id)
        out = record.banned or record.excluded_from is not None
        return suspicion.advice if suspicion and out else ""

    def spells(self, client_id: str, snapshot: Snapshot) -> list[Spell]:
        """In order, and apart. A ban comes before the screen, and that before the policy."""
        turns, heard = self._turns.get(client_id, []), self._heard.get(client_id, 0)
        record = snapshot.client(client_id)
        ranked = [
            *bars.bans(turns, record, heard),
            *bars.refusals(turns, record, snapshot.screenings.get(client_id), heard),
            *bars.exclusions(turns, record, heard),
        ]
        spells: list[Spell] = []
        for stretch in self.stretches:
            begun = EARLIER if stretch is self.stretches[0] else stretch.first
            for first, last, bar in _uppermost(ranked, stretch.first, stretch.last):
                if not stretch.enforced and bar.treatment is Treatment.ABSENT:
                    continue
                told = _told(bar, stretch.enforced, begun)
                spell = Spell(first, last, *told, bar.cause, bar.reasons)
                if spells and spells[-1] == replace(spell, first=spells[-1].first, last=first - 1):
                    spell = replace(spell, first=spells.pop().first)
                spells.append(spell)
        return spells

    def _hear(self, ruling: Ruling, verdict: Verdict) -> None:
        name, codes = verdict.client_id, codes_of(verdict)
        self.last_judged[name] = ruling.round
        if treatment_of(verdict, ruling.enforced).faulted:
            self.last_faulted[name] = ruling.round
        if not has_reputation(verdict):
            return
        before = next((each for each in Standing if each in codes), Standing.ACTIVE)
        latest = self._turns[name][-1] if self._turns.get(name) else None
        was_out = isinstance(latest, Hearing) and latest.after is not Standing.ACTIVE
        changes = {before, verdict.standing} != {Standing.ACTIVE} or was_out
        if changes and not (was_out and before is Standing.EXCLUDED):
            earliest = name not in self._heard
            hearing = Hearing(ruling.round, before, verdict.standing, verdict.reasons, earliest)
            self._turns[name].append(hearing)
        self._heard[name] = ruling.round


def _uppermost(ranked: list[Bar], first: int, last: int) -> Iterator[tuple[int, int, Bar]]:
    """The rounds from `first` to `last` that a bar covers, each under the first that does."""
    live = [bar for bar in ranked if max(bar.first, first) <= min(bar.last, last)]
    cuts = {first, last + 1, *(bar.first for bar in live), *(bar.last + 1 for bar in live)}
    for start, end in pairwise(sorted(cut for cut in cuts if first <= cut <= last + 1)):
        if bar := next((each for each in live if each.first <= start <= each.last), None):
            yield start, end - 1, bar


def _told(bar: Bar, enforced: bool, begun: int) -> tuple[Treatment, str]:
    """A round without an update. `begun` is the round from which the mode has held."""
    if bar.treatment is Treatment.ABSENT:
        return bar.treatment, f"{bar.treatment.label}."
    if bar.treatment is not Treatment.BANNED:
        if not enforced:
            would = f"If enforced, it would have been {bar.treatment.label.lower()}"
            return Treatment.ABSENT, f"{Treatment.ABSENT.label}. {would}."
        if begun > bar.since:
            return bar.treatment, f"{bar.treatment.label} since enforcement began in round {begun}."
    since = f"round {bar.since}" if bar.since else "a round that is not on record"
    return bar.treatment, f"{bar.treatment.label} since {since}."
