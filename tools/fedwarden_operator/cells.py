"""One client in one round: what the page, `explain` and the CSV all say of it."""

from collections.abc import Iterable
from dataclasses import dataclass

from fedwarden.verdicts import Reason, Verdict
from fedwarden_operator.treatments import Spell, Treatment, share_of, treatment_of, verdict_text


@dataclass(frozen=True)
class Cell:
    treatment: Treatment = Treatment.ABSENT
    text: str = f"{Treatment.ABSENT.label}."
    reasons: tuple[Reason, ...] = ()
    share: float = 0.0
    """Its weight in the merge that took place."""


def spell_at(spells: Iterable[Spell], number: int) -> Spell | None:
    return next((each for each in spells if each.first <= number <= each.last), None)


def judged_cell(verdict: Verdict, enforced: bool) -> Cell:
    treatment, text = treatment_of(verdict, enforced), verdict_text(verdict, enforced)
    return Cell(treatment, text, verdict.reasons, share_of(verdict, enforced))


def silent_cell(spell: Spell | None) -> Cell:
    """A round in which the client sent no update."""
    if spell is None:
        return Cell()
    return Cell(spell.treatment, f"{spell.text} {spell.cause}", spell.reasons)


def cell_of(verdict: Verdict | None, enforced: bool, spell: Spell | None) -> Cell:
    """A verdict that answers the client's standing goes on with the cause of that."""
    if verdict is None:
        return silent_cell(spell)
    cell = judged_cell(verdict, enforced)
    if spell and cell.treatment.by_standing:
        return Cell(cell.treatment, f"{cell.text} {spell.cause}", cell.reasons, cell.share)
    return cell
