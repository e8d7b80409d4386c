"""One client's standing and history. It names no other client, so the site may read it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

from fedwarden.errors import InputError
from fedwarden.stores.numbering import Numbering
from fedwarden.stores.records import Action, Entry
from fedwarden_operator import client_history
from fedwarden_operator.cells import Cell, cell_of, no_update_cell, period_at
from fedwarden_operator.client_history import ActionEvent, Paragraph, VerdictEvent
from fedwarden_operator.formatting import rounds_text
from fedwarden_operator.outcomes import ExclusionPeriod, Outcome
from fedwarden_operator.overview import Overview
from fedwarden_operator.timeline import ModeSpan, Timeline
from fedwarden_operator.trigger_evidence import TriggerEvidence


@dataclass(frozen=True)
class Explanation:
    federation: str
    client_id: str
    standing: str
    notes: tuple[str, ...]
    modes: tuple[ModeSpan, ...]
    events: tuple[VerdictEvent | ActionEvent, ...]
    periods: tuple[ExclusionPeriod, ...]
    advice: str
    """For the operator alone: how far to roll back."""
    numbering: Numbering

    @classmethod
    def of(
        cls,
        overview: Overview,
        client_id: str,
        entries: Iterable[Entry],
        classes: Sequence[str] = (),
    ) -> Self:
        """`entries` is the whole history, which is read once."""
        snapshot, timeline = overview.snapshot, Timeline(restart=overview.restart)
        events: list[VerdictEvent | ActionEvent] = []
        for entry in entries:
            timeline.add(entry)
            if isinstance(event := entry.event, Action):
                if event.client_id == client_id:
                    events.append(timeline.actions(client_id)[-1])
            elif client_id in event.verdicts:
                events.append(VerdictEvent.of(client_id, entry, event))
        numbering = timeline.numbering
        events = [
            replace(each, fate=numbering.fate(each.round))
            if isinstance(each, VerdictEvent)
            else each
            for each in events
        ]
        screening = snapshot.screenings.get(client_id)
        notes = [client_history.screening_text(screening)] if screening else []
        if reductions := timeline.reductions[client_id].text(numbering):
            notes.append(reductions)
        if repairs := timeline.repairs(client_id, classes):
            notes.append(repairs)
        retained = sum(isinstance(each, VerdictEvent) for each in events)
        if snapshot.client(client_id).reviews > retained:
            notes.append("Its earliest verdicts are no longer in the store's history.")
        return cls(
            federation=overview.federation,
            client_id=client_id,
            standing=client_history.standing_text(overview, client_id, numbering),
            notes=tuple(notes),
            modes=tuple(timeline.modes),
            events=tuple(events),
            periods=tuple(timeline.periods(client_id, snapshot)),
            advice=timeline.advice(client_id, overview),
            numbering=numbering,
        )

    @property
    def rounds(self) -> range:
        """Those of the retained history."""
        modes = self.modes
        return range(modes[0].first, modes[-1].last + 1) if modes else range(0)

    @property
    def verdicts(self) -> dict[int, VerdictEvent]:
        return {each.round: each for each in self.events if isinstance(each, VerdictEvent)}

    def review_of(self, number: int) -> int:
        """The latest review of a round, which is the one that stands if any does."""
        reviews = {self.numbering.number(review): review for review in self.rounds}
        if number not in reviews:
            nearest = min(reviews, key=lambda each: abs(each - number), default=None)
            hint = f" The nearest is in round {nearest}." if nearest else ""
            raise InputError(f"The history has nothing on round {number}.{hint}")
        return reviews[number]

    def rounds_text(self, first: int, last: int) -> str:
        """Some reviews in a row, as rounds."""
        number, fate = self.numbering.number, self.numbering.fate
        return "; ".join(
            rounds_text(number(each[0]), number(each[-1]), fate(each[0]).note)
            for each in self.numbering.stretches(first, last)
        )

    def trigger(self, number: int | None = None) -> TriggerEvidence | None:
        """The suspected trigger in that review, or else the latest."""
        judged = [each for each in self.verdicts.values() if number in (None, each.round)]
        return next(filter(None, (TriggerEvidence.of(each.verdict) for each in judged[::-1])), None)

    def cells(self) -> dict[int, Cell]:
        verdicts, cells = self.verdicts, {}
        for number in self.rounds:
            event, period = verdicts.get(number), period_at(self.periods, number)
            verdict, enforced = (event.verdict, event.enforced) if event else (None, True)
            cells[number] = cell_of(verdict, enforced, period)
        return cells

    def absences(self) -> Iterator[ExclusionPeriod]:
        """The rounds in which it was kept out, and so sent nothing."""
        judged = self.verdicts.__contains__
        for period in (each for each in self.periods if each.outcome is not Outcome.ABSENT):
            for sent, group in groupby(range(period.first, period.last + 1), judged):
                if not sent:
                    numbers = list(group)
                    for each in self.numbering.stretches(numbers[0], numbers[-1]):
                        yield replace(period, first=each[0], last=each[-1])

    def paragraph_on(self, number: int) -> Paragraph:
        """One review in full, whether or not it has a verdict."""
        cell, judged = self.cells()[number], self.verdicts.get(number)
        text = f"{self.rounds_text(number, number)}: {cell.text}"
        return Paragraph(text, judged, () if judged else cell.reasons)

    def paragraphs(self) -> list[Paragraph]:
        placed: list[tuple[int, VerdictEvent | ActionEvent | Paragraph]] = [
            *((each.first, self._change_of_mode(each)) for each in self.modes[1:]),
            *((event.round, event) for event in self.events),
            *((period.first, self._absence(period)) for period in self.absences()),
        ]
        placed.sort(key=lambda pair: pair[0])
        return list(client_history.paragraphs(event for _, event in placed))

    def _change_of_mode(self, mode: ModeSpan) -> Paragraph:
        did = "enforced its verdicts" if mode.enforced else "only observed"
        return Paragraph(f"From round {self.numbering.name(mode.first)} the federation {did}.")

    def _absence(self, period: ExclusionPeriod) -> Paragraph:
        cell = no_update_cell(period)
        # The reasons of an exclusion are those of the verdict in the paragraph before.
        reasons = cell.reasons if cell.outcome is Outcome.SCREENED_OUT else ()
        rounds = self.rounds_text(period.first, period.last)
        return Paragraph(f"{rounds}: {cell.text}", None, reasons)
