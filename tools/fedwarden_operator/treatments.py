"""What became of a client in one round and, apart from that, what would have if enforced."""

from dataclasses import dataclass
from enum import StrEnum

from fedwarden.verdicts import Reason, Verdict
from fedwarden_operator.wording import percent


class Treatment(StrEnum):
    """The kinds of cell in the map, in the order of its legend."""

    ACCEPTED = "accepted"
    REDUCED = "reduced"
    WOULD_REJECT = "would_reject"
    WOULD_KEEP_OUT = "would_keep_out"
    REJECTED = "rejected"
    TRIAL = "trial"
    EXCLUDED = "excluded"
    SCREENED_OUT = "screened_out"
    BANNED = "banned"
    ABSENT = "absent"

    @property
    def label(self) -> str:
        return _LABELS[self]

    @property
    def by_standing(self) -> bool:
        """Whether it answers the client's standing, and not the update."""
        return self is Treatment.WOULD_KEEP_OUT or self in _KEPT_OUT

    @property
    def faulted(self) -> bool:
        """Whether the update itself was found wanting."""
        return self in (Treatment.REJECTED, Treatment.WOULD_REJECT)


_LABELS = {
    Treatment.ACCEPTED: "Accepted",
    Treatment.REDUCED: "Accepted in part",
    Treatment.WOULD_REJECT: "Merged, but would be rejected",
    Treatment.WOULD_KEEP_OUT: "Merged, but would be kept out",
    Treatment.REJECTED: "Rejected",
    Treatment.TRIAL: "On probation",
    Treatment.EXCLUDED: "Kept out by the policy",
    Treatment.SCREENED_OUT: "Kept out by the screen",
    Treatment.BANNED: "Banned",
    Treatment.ABSENT: "No update",
}
_KEPT_OUT = (Treatment.BANNED, Treatment.SCREENED_OUT, Treatment.EXCLUDED)
"""Their values are the codes of the reasons that say so."""
_UNREVIEWED = {"banned", "screened_out", "no_examples"}


@dataclass(frozen=True)
class Spell:
    """Rounds in a row in which one cause kept a client from counting, or would have."""

    first: int
    last: int
    treatment: Treatment
    """Of a round among them in which it sent no update."""
    text: str
    """Of such a round."""
    cause: str
    """Who or what began it, and what ends it."""
    reasons: tuple[Reason, ...]


def codes_of(verdict: Verdict) -> list[str]:
    return [reason.code for reason in verdict.reasons]


def has_reputation(verdict: Verdict) -> bool:
    """False for a verdict that the policy had no part in."""
    return _UNREVIEWED.isdisjoint(codes_of(verdict))


def share_of(verdict: Verdict, enforced: bool) -> float:
    """Its weight in the merge that took place."""
    return verdict.weight if enforced else verdict.plain_weight


def treatment_of(verdict: Verdict, enforced: bool) -> Treatment:
    """What was done with the update."""
    ruled = _ruled(verdict)
    if enforced or ruled is Treatment.BANNED:
        return ruled
    if verdict.accepted:
        return Treatment.ACCEPTED
    if not verdict.plain_weight:
        return Treatment.REJECTED  # No average can use it.
    return Treatment.WOULD_REJECT if ruled is Treatment.REJECTED else Treatment.WOULD_KEEP_OUT


def verdict_text(verdict: Verdict, enforced: bool) -> str:
    treatment, share = treatment_of(verdict, enforced), percent(share_of(verdict, enforced))
    if enforced and verdict.accepted:
        text = f"{treatment.label}, with a share of {share}."
    elif enforced or not verdict.plain_weight:
        text = f"{treatment.label}: its update was not used."
        text += " Observe-only mode enforces this too." * (not enforced)
    else:
        text = f"Merged in full, with a share of {share}. If enforced, it would have been "
        if verdict.accepted:
            text += f"{_ruled(verdict).label.lower()}, with {percent(verdict.weight)}."
        else:
            text += f"{_ruled(verdict).label.lower()}."
    return f"{text} Reputation {verdict.reputation:.2f}." if has_reputation(verdict) else text


def _ruled(verdict: Verdict) -> Treatment:
    """What the verdict asks for."""
    codes = codes_of(verdict)
    if verdict.accepted:
        reduced = min(verdict.scale, verdict.buffer_scale) < 1 or "downweighted" in codes
        return Treatment.REDUCED if reduced else Treatment.ACCEPTED
    judged = Treatment.TRIAL if "probation" in codes else Treatment.REJECTED
    return next((each for each in _KEPT_OUT if each in codes), judged)
