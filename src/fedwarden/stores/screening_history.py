"""For which rounds the screen refused a client.

They are kept with its screening and not in the history, so that a join takes no revision.
"""

from dataclasses import replace

from fedwarden.verdicts import Refusal, Screening

MAX_REFUSALS = 32


def refusals_of(screening: Screening | None) -> tuple[Refusal, ...]:
    """A refusal that was stored without rounds, as `RecordScreening` allows, has no known start."""
    if screening is None:
        return ()
    if screening.accepted or screening.refusals:
        return screening.refusals
    return (Refusal(0, None, screening.reasons),)


def with_history(previous: Screening | None, screening: Screening, rounds: int) -> Screening:
    """The screening to store in place of `previous`, with its refusals, after `rounds` reviews."""
    refusals, first = list(refusals_of(previous)), rounds + 1
    if refusals and refusals[-1].last_round in (None, rounds):
        latest = refusals.pop()
        first = latest.first_round
        if screening.accepted and max(first, 1) <= rounds:
            refusals.append(replace(latest, last_round=rounds))
    if not screening.accepted:
        refusals.append(Refusal(first, None, screening.reasons))
    return replace(screening, refusals=tuple(refusals[-MAX_REFUSALS:]))
