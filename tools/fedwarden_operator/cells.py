"""One client in one round: what the page, `explain` and the CSV all say of it."""

from collections.abc import Iterable
from dataclasses import dataclass

from fedwarden.verdicts import Reason, Verdict
from fedwarden_operator.outcomes import ExclusionPeriod, Outcome, outcome_of, share_of, verdict_text


@dataclass(frozen=True)
class Cell:
    outcome: Outcome = Outcome.ABSENT
    text: str = f"{Outcome.ABSENT.label}."
    reasons: tuple[Reason, ...] = ()
    share: float = 0.0
    """Its weight in the merge that took place."""


def period_at(periods: Iterable[ExclusionPeriod], number: int) -> ExclusionPeriod | None:
    return next((each for each in periods if each.first <= number <= each.last), None)


def verdict_cell(verdict: Verdict, enforced: bool) -> Cell:
    outcome, text = outcome_of(verdict, enforced), verdict_text(verdict, enforced)
    return Cell(outcome, text, verdict.reasons, share_of(verdict, enforced))


def no_update_cell(period: ExclusionPeriod | None) -> Cell:
    """A round in which the client sent no update."""
    if period is None:
        return Cell()
    return Cell(period.outcome, f"{period.text} {period.cause}", period.reasons)


def cell_of(verdict: Verdict | None, enforced: bool, period: ExclusionPeriod | None) -> Cell:
    """If the client's standing kept its update out, the text also says why it has that standing."""
    if verdict is None:
        return no_update_cell(period)
    cell = verdict_cell(verdict, enforced)
    if period and cell.outcome.by_standing:
        return Cell(cell.outcome, f"{cell.text} {period.cause}", cell.reasons, cell.share)
    return cell
