"""How often a client's accepted updates were downweighted, and when last."""

from dataclasses import dataclass

from fedwarden.stores.numbering import Numbering
from fedwarden.verdicts import Ruling, Verdict
from fedwarden_operator.formatting import count
from fedwarden_operator.outcomes import downweighted


@dataclass
class Reductions:
    """Takes one client's verdicts, oldest first."""

    downweighted: int = 0
    last: int = 0
    """The last review that downweighted it."""
    enforced: bool = True
    """Whether that review was enforced."""
    ongoing: bool = False
    """Whether that was its latest verdict."""

    def add(self, ruling: Ruling, verdict: Verdict) -> None:
        self.ongoing = downweighted(verdict)
        if self.ongoing:
            self.downweighted += 1
            self.last, self.enforced = ruling.round, ruling.enforced

    def text(self, numbering: Numbering) -> str:
        """Empty if it never lost weight."""
        if not self.downweighted:
            return ""
        verb, rounds = (
            "was" if self.enforced else "would have been",
            count(self.downweighted, "round"),
        )
        last = numbering.name(self.last)
        return f"It {verb} downweighted in {rounds}, most recently in round {last}."
