"""Repairs in words: how often, how much and for which classes. They are never a suspicion."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from fedwarden.verdicts import Ruling, Verdict
from fedwarden_operator.formatting import class_label, count

CODE = "repaired"
_ROUTINE = "Repairs are routine, and cost no weight."
_NAMED_CLASSES = 2


@dataclass
class RepairTally:
    """The repairs of some accepted updates. Its size does not grow with their number."""

    accepted: int = 0
    repaired: int = 0
    total: float = 0.0
    largest: float = 0.0
    worst_classes: Counter[int] = field(default_factory=Counter)
    """How often each class was the one whose loss a repaired update had raised most."""

    def add(self, verdict: Verdict) -> None:
        self.accepted += verdict.accepted
        if not (verdict.accepted and verdict.repaired):
            return
        self.repaired += 1
        self.total += verdict.repaired
        self.largest = max(self.largest, verdict.repaired)
        if gains := verdict.evidence.get("class_gains"):
            self.worst_classes[gains.index(min(gains))] += 1

    def text(self, enforced: bool, classes: Sequence[str] = ()) -> str:
        """Empty if nothing was repaired."""
        if not self.repaired:
            return ""
        verb = ("were" if self.repaired > 1 else "was") if enforced else "would have been"
        amount = f"{_amount(self.largest)} of its L2 norm"
        if self.repaired > 1:
            mean = _amount(self.total / self.repaired)
            amount = f"{mean} of their L2 norm on average and {_amount(self.largest)} at most"
        text = f"{self.repaired} of {count(self.accepted, 'accepted update')} {verb} repaired, by "
        text += amount
        if worst := self.worst_classes.most_common(_NAMED_CLASSES):
            named = " and ".join(f"class {class_label(each, classes)}" for each, _ in worst)
            text += f", mainly for {named}"
        return f"{text}. {_ROUTINE}"


def tally_of(ruling: Ruling) -> RepairTally:
    tally = RepairTally()
    for verdict in ruling.verdicts.values():
        tally.add(verdict)
    return tally


def _amount(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"
