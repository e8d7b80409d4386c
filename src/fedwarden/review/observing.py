"""The reasons of a review that only observes, which say what would be done and not what was."""

from dataclasses import replace

from fedwarden.verdicts import Reason, Ruling

_WOULD = {
    "clipped": {"was scaled": "would be scaled"},
    "count_capped": {"which count as": "which would count as"},
    "downweighted": {
        "It has ": "It would have ",
        "It was rejected": "It would have been rejected",
    },
    "shared": {"which share": "which would share"},
    "repaired": {"was removed": "would be removed"},
    "probation": {"is on probation": "would be on probation", "is judged": "would be judged"},
    "excluded": {"is excluded": "would be excluded", "trial is": "trial would be"},
    "most_rejected": {"are left out": "would be left out"},
    "takeover": {"no update counts": "no update would count"},
}
"""By the reason's code, the words that tell of an effect on the merge."""


def as_observed(ruling: Ruling) -> Ruling:
    """The same ruling if it was enforced."""
    if ruling.enforced:
        return ruling
    verdicts = {
        name: replace(verdict, reasons=tuple(map(_conditional, verdict.reasons)))
        for name, verdict in ruling.verdicts.items()
    }
    return replace(ruling, verdicts=verdicts, warnings=tuple(map(_conditional, ruling.warnings)))


def _conditional(reason: Reason) -> Reason:
    message = reason.message
    for did, would in _WOULD.get(reason.code, {}).items():
        message = message.replace(did, would, 1)
    return Reason(reason.code, message)
