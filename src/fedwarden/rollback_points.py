"""Which updates an operator may want to undo.

The page advises a rollback to the round before such an update, and the aggregator keeps that
round's checkpoint.
"""

from fedwarden.verdicts import Verdict

_NOT_JUDGED = {"banned", "screened_out", "excluded", "probation", "no_examples", "sum_not_opened"}
"""The codes of a rejection that says nothing against the update itself."""


def is_suspect(verdict: Verdict) -> bool:
    """Whether the update was rejected for its content, or lost most of its weight."""
    codes = {reason.code for reason in verdict.reasons}
    return "downweighted" in codes or (not verdict.accepted and _NOT_JUDGED.isdisjoint(codes))
