"""What happened to a client in one round, and in observe-only mode what would have happened."""

from dataclasses import dataclass
from enum import StrEnum

from fedwarden.verdicts import REVOKED, Reason, Verdict
from fedwarden_operator.formatting import percent


class Outcome(StrEnum):
    """The kinds of cell in the map, in the order of its legend."""

    ACCEPTED = "accepted"
    REDUCED = "reduced"
    WOULD_REDUCE = "would_reduce"
    WOULD_REJECT = "would_reject"
    WOULD_KEEP_OUT = "would_keep_out"
    REJECTED = "rejected"
    TRIAL = "trial"
    EXCLUDED = "excluded"
    SCREENED_OUT = "screened_out"
    BANNED = "banned"
    REVOKED = "revoked"
    ABSENT = "absent"

    @property
    def label(self) -> str:
        return _LABELS[self]

    @property
    def by_standing(self) -> bool:
        """Whether the client's standing caused it, and not the update."""
        return self in (Outcome.WOULD_KEEP_OUT, Outcome.REVOKED, *_KEPT_OUT)

    @property
    def by_operator(self) -> bool:
        """Whether an operator caused it. It then holds in a federation that only observes, too."""
        return self in (Outcome.BANNED, Outcome.REVOKED)

    @property
    def rejects_update(self) -> bool:
        """Whether the update itself was rejected, or would have been."""
        return self in (Outcome.REJECTED, Outcome.WOULD_REJECT)


_LABELS = {
    Outcome.ACCEPTED: "Accepted",
    Outcome.REDUCED: "Accepted in part",
    Outcome.WOULD_REDUCE: "Merged, but would be reduced",
    Outcome.WOULD_REJECT: "Merged, but would be rejected",
    Outcome.WOULD_KEEP_OUT: "Merged, but would be kept out",
    Outcome.REJECTED: "Rejected",
    Outcome.TRIAL: "On probation",
    Outcome.EXCLUDED: "Kept out by the policy",
    Outcome.SCREENED_OUT: "Kept out by the screen",
    Outcome.BANNED: "Banned",
    Outcome.REVOKED: "Revoked",
    Outcome.ABSENT: "No update",
}
_KEPT_OUT = (Outcome.BANNED, Outcome.SCREENED_OUT, Outcome.EXCLUDED)
"""Their values are the codes of the reasons that say so."""
_LESS_WEIGHT = {"downweighted", "count_capped", "weight_capped", "shared"}
_UNREVIEWED = {"banned", "screened_out", "no_examples"}


@dataclass(frozen=True)
class ExclusionPeriod:
    """Consecutive rounds in which one cause kept a client out, or would have if enforced."""

    first: int
    last: int
    outcome: Outcome
    """The outcome of each of these rounds in which the client sent no update."""
    text: str
    """The sentence that describes such a round."""
    cause: str
    """Who or what began it, and what ends it."""
    reasons: tuple[Reason, ...]


def codes_of(verdict: Verdict) -> list[str]:
    return [reason.code for reason in verdict.reasons]


def downweighted(verdict: Verdict) -> bool:
    return verdict.accepted and "downweighted" in codes_of(verdict)


def has_reputation(verdict: Verdict) -> bool:
    """False for a verdict that the policy had no part in."""
    return _UNREVIEWED.isdisjoint(codes_of(verdict))


def share_of(verdict: Verdict, enforced: bool) -> float:
    """Its weight in the merge that took place."""
    return verdict.weight if enforced else verdict.plain_weight


def outcome_of(verdict: Verdict, enforced: bool) -> Outcome:
    """What was done with the update."""
    ruled = _if_enforced(verdict)
    if enforced or ruled.by_operator:
        return ruled
    if verdict.accepted:
        return Outcome.WOULD_REDUCE if ruled is Outcome.REDUCED else ruled
    if not verdict.plain_weight:
        return Outcome.REJECTED  # No average can use it.
    return Outcome.WOULD_REJECT if ruled is Outcome.REJECTED else Outcome.WOULD_KEEP_OUT


def verdict_text(verdict: Verdict, enforced: bool) -> str:
    outcome, share = outcome_of(verdict, enforced), percent(share_of(verdict, enforced))
    if enforced and verdict.accepted:
        text = f"{outcome.label}, with a share of {share}."
    elif enforced or not verdict.plain_weight:
        text = f"{outcome.label}: its update was not used."
        text += " Observe-only mode enforces this too." * (not enforced)
    else:
        text = f"Merged in full, with a share of {share}. If enforced, it would have been "
        if verdict.accepted:
            text += f"{_if_enforced(verdict).label.lower()}, with {percent(verdict.weight)}."
        else:
            text += f"{_if_enforced(verdict).label.lower()}."
    return f"{text} Reputation {verdict.reputation:.2f}." if has_reputation(verdict) else text


def _if_enforced(verdict: Verdict) -> Outcome:
    """The outcome if the verdict is enforced."""
    codes = codes_of(verdict)
    if verdict.accepted:
        reduced = min(verdict.scale, verdict.buffer_scale) < 1 or _LESS_WEIGHT & {*codes}
        return Outcome.REDUCED if reduced else Outcome.ACCEPTED
    if REVOKED in verdict.reasons:
        return Outcome.REVOKED
    judged = Outcome.TRIAL if "probation" in codes else Outcome.REJECTED
    return next((each for each in _KEPT_OUT if each in codes), judged)
