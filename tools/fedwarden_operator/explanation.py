"""One client's whole story. It names no other client, so the site may read it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

from fedwarden.errors import InputError
from fedwarden.policies.hardened.trigger import Trigger
from fedwarden.stores.records import Entry
from fedwarden_operator import story
from fedwarden_operator.cells import Cell, cell_of, silent_cell, spell_at
from fedwarden_operator.chronicle import Chronicle, Stretch
from fedwarden_operator.overview import Overview
from fedwarden_operator.pictures import picture_of
from fedwarden_operator.story import Acted, Judged, Passage
from fedwarden_operator.treatments import Spell, Treatment
from fedwarden_operator.wording import rounds_text


@dataclass(frozen=True)
class Explanation:
    federation: str
    client_id: str
    standing: str
    notes: tuple[str, ...]
    stretches: tuple[Stretch, ...]
    events: tuple[Judged | Acted, ...]
    spells: tuple[Spell, ...]
    places: tuple[int, ...]
    """The first round that each event affects."""
    advice: str = ""
    """For the operator alone: how far to roll back."""

    @classmethod
    def of(cls, overview: Overview, client_id: str, entries: Iterable[Entry]) -> Self:
        """`entries` is the whole history, which is read once."""
        snapshot, chronicle = overview.snapshot, Chronicle()
        events: list[Judged | Acted] = []
        for entry in entries:
            chronicle.add(entry)
            events += story.events_of(client_id, [entry])
        deeds = iter(chronicle.deeds(client_id))
        screening = snapshot.screenings.get(client_id)
        notes = [story.screening_text(screening)] if screening else []
        if snapshot.client(client_id).reviews > sum(isinstance(each, Judged) for each in events):
            notes.append("Its earliest verdicts are no longer in the store's history.")
        return cls(
            federation=overview.federation,
            client_id=client_id,
            standing=story.standing_text(snapshot, client_id, overview.observe_only),
            notes=tuple(notes),
            stretches=tuple(chronicle.stretches),
            events=tuple(events),
            spells=tuple(chronicle.spells(client_id, snapshot)),
            places=tuple((e if isinstance(e, Judged) else next(deeds)).round for e in events),
            advice=chronicle.advice(client_id, snapshot),
        )

    @property
    def rounds(self) -> range:
        """Those of the retained history."""
        stretches = self.stretches
        return range(stretches[0].first, stretches[-1].last + 1) if stretches else range(0)

    @property
    def verdicts(self) -> dict[int, Judged]:
        return {each.round: each for each in self.events if isinstance(each, Judged)}

    def picture(self, number: int | None = None) -> Trigger | None:
        """The suspected trigger in that round, or else the latest."""
        judged = [each for each in self.verdicts.values() if number in (None, each.round)]
        return next(filter(None, (picture_of(each.verdict) for each in judged[::-1])), None)

    def cells(self) -> dict[int, Cell]:
        verdicts, cells = self.verdicts, {}
        for number in self.rounds:
            judged, spell = verdicts.get(number), spell_at(self.spells, number)
            cells[number] = (
                cell_of(judged.verdict, judged.enforced, spell) if judged else silent_cell(spell)
            )
        return cells

    def absences(self) -> Iterator[Spell]:
        """The rounds in which it was kept out, and so sent nothing."""
        judged = self.verdicts.__contains__
        for spell in (each for each in self.spells if each.treatment is not Treatment.ABSENT):
            for sent, group in groupby(range(spell.first, spell.last + 1), judged):
                if not sent:
                    numbers = list(group)
                    yield replace(spell, first=numbers[0], last=numbers[-1])

    def passage_on(self, number: int) -> Passage:
        """One round in full, whether or not it has a verdict."""
        if number not in self.rounds:
            nearest = min(self.rounds, key=lambda each: abs(each - number), default=None)
            hint = f" The nearest is in round {nearest}." if nearest else ""
            raise InputError(f"The history has nothing on round {number}.{hint}")
        cell, judged = self.cells()[number], self.verdicts.get(number)
        return Passage(f"Round {number}: {cell.text}", judged, () if judged else cell.reasons)

    def passages(self) -> list[Passage]:
        placed: list[tuple[int, Judged | Acted | Passage]] = [
            *((each.first, _change_of_mode(each)) for each in self.stretches[1:]),
            *zip(self.places, self.events, strict=True),
            *((spell.first, _absence(spell)) for spell in self.absences()),
        ]
        return list(story.passages(event for _, event in sorted(placed, key=lambda one: one[0])))


def _change_of_mode(stretch: Stretch) -> Passage:
    mode = "enforced its verdicts" if stretch.enforced else "only observed"
    return Passage(f"From round {stretch.first} the federation {mode}.")


def _absence(spell: Spell) -> Passage:
    cell = silent_cell(spell)
    # The reasons of an exclusion are those of the verdict that was told just before.
    reasons = cell.reasons if cell.treatment is Treatment.SCREENED_OUT else ()
    return Passage(f"{rounds_text(spell.first, spell.last)}: {cell.text}", None, reasons)
