"""Finding each client's first suspect update, and so how far to roll the model back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedwarden.rollback_points import is_suspect
from fedwarden.stores.numbering import Numbering, Start
from fedwarden.verdicts import Ruling, Verdict
from fedwarden_operator.formatting import count
from fedwarden_operator.outcomes import share_of
from fedwarden_operator.trigger_evidence import SUCCESS


@dataclass(frozen=True)
class SuspectUpdate:
    """A client's first update that was rejected or lost most of its weight."""

    review: int
    aggregator_round: int | None
    """From which its updates are in the model. None if another stack asked for the review."""
    merged_before: int
    """How many of the client's updates were merged before this one."""
    first_update: bool
    """Whether the history has no earlier verdict on the client."""
    merged_since: int = 0
    """How many were merged from this one on."""
    rolled_back: bool = False
    """Whether the aggregator was rolled back past it. The counts then start at that rollback."""
    first_retained: int = 1
    """The oldest review that the history still has."""

    def resumed_at(self, number: int | None) -> "SuspectUpdate":
        """Once the aggregator's next round is `number`."""
        if number and self.aggregator_round and number <= self.aggregator_round:
            return replace(self, aggregator_round=number, merged_since=0, rolled_back=True)
        return self

    def advice(self, numbering: Numbering, kept: Sequence[int] = ()) -> str:
        name = numbering.name
        text = f"Its first suspect update came in round {name(self.review)}."
        if self.merged_before:
            text += f" Before that, it had {count(self.merged_before, 'update')} merged."
        elif self.first_retained == 1 and self.first_update:
            text = "Its first update was already suspect."
        since = f"the {count(self.merged_since, 'update')} merged from it since then"
        if not self.merged_since and self.rolled_back:
            text += " The model has since been rolled back, so there is nothing more to undo."
        elif not self.merged_since:
            text += " None of its updates has been merged since."
        elif self.aggregator_round:
            command, further = _rollback(self.aggregator_round, kept)
            text += f" {command} undoes {since}.{further}"
        else:
            text += f" To undo {since}, go back to the model from before round {name(self.review)}."
        if self.first_retained > 1:
            text += (
                f" The reviews before round {name(self.first_retained)} are gone from the history, "
                "so it may have been suspect earlier."
            )
        return text


@dataclass(frozen=True)
class Teacher:
    """A client that lost weight for a confirmed trigger.

    The trigger worked before anybody was suspect, so any of its updates may have planted it.
    """

    caught: int
    first_merged: tuple[int, int | None] | None
    """The review and the aggregator's round of its oldest update that is still in the model."""
    unlearnt: bool
    first_retained: int

    def advice(self, numbering: Numbering, kept: Sequence[int] = ()) -> str:
        name = numbering.name
        text = f"It was caught teaching a backdoor in round {name(self.caught)}, when the model "
        text += "had it. "
        if self.unlearnt:
            text += "Unlearning has run since: check the result with `fedwarden scan`. "
        else:
            text += "No unlearning has run since. "
        if self.first_merged is None:
            text += "The history shows no update of its that is still in the model."
        else:
            review, number = self.first_merged
            text += "The thorough remedy is to undo all of its updates: "
            if number:
                text += "{}.{}".format(*_rollback(number, kept))
            else:
                text += f"go back to the model from before round {name(review)}."
        if self.first_retained > 1:
            text += (
                f" The reviews before round {name(self.first_retained)} are gone from the history, "
                "so it may have taken part earlier."
            )
        return text


def _rollback(number: int, kept: Sequence[int]) -> tuple[str, str]:
    """The command that undoes round `number`, and why if it has to go further back.

    `kept` are the rounds that have a checkpoint, where they are known.
    """
    wanted = number - 1
    target = max((each for each in kept if each <= wanted), default=wanted)
    further = f" The checkpoint of round {wanted} was not kept." * (target < wanted)
    return f"`fedwarden rollback {target}`", further


class RollbackAdvisor:
    """Takes reviews oldest first."""

    def __init__(self, numbering: Numbering) -> None:
        self._numbering = numbering
        self._found: dict[str, SuspectUpdate] = {}
        self._merged_before: dict[str, int] = {}
        self._first_merged: dict[str, tuple[int, int | None]] = {}
        self._caught: dict[str, int] = {}
        self._first = self._last_unlearnt = 0

    def of(self, client_id: str) -> SuspectUpdate | None:
        found, restart = self._found.get(client_id), self._numbering.restart
        return found.resumed_at(restart.number) if found and restart else found

    def teacher(self, client_id: str) -> Teacher | None:
        if (caught := self._caught.get(client_id)) is None:
            return None
        unlearnt = self._last_unlearnt >= caught
        return Teacher(caught, self._still_merged(client_id), unlearnt, self._first)

    def _still_merged(self, client_id: str) -> tuple[int, int | None] | None:
        first = self._first_merged.get(client_id)
        return None if first and self._numbering.fate(first[0]) else first

    def add(self, ruling: Ruling) -> None:
        self._first = self._first or ruling.round
        asked = Start.of(ruling)
        number = None if asked.run is None else asked.number
        self._found = {name: found.resumed_at(number) for name, found in self._found.items()}
        for name, (_, merged_in) in list(self._first_merged.items()):
            if number and merged_in and number <= merged_in:
                del self._first_merged[name]
        if ruling.triggers:
            self._last_unlearnt = ruling.round
        for verdict in ruling.verdicts.values():
            self._add_verdict(ruling, verdict, number)

    def _add_verdict(self, ruling: Ruling, verdict: Verdict, number: int | None) -> None:
        name, merged = verdict.client_id, share_of(verdict, ruling.enforced) > 0
        penalised = is_suspect(verdict)
        if merged:
            self._first_merged.setdefault(name, (ruling.round, number))
        if penalised and SUCCESS in verdict.evidence:
            self._caught.setdefault(name, ruling.round)
        if name not in self._found and penalised:
            before = self._merged_before.get(name, 0), name not in self._merged_before
            suspect = SuspectUpdate(ruling.round, number, *before, first_retained=self._first)
            self._found[name] = suspect
            self._merged_before.setdefault(name, 0)
        if found := self._found.get(name):
            self._found[name] = replace(found, merged_since=found.merged_since + merged)
        else:
            self._merged_before[name] = self._merged_before.get(name, 0) + merged

    def reset(self, client_id: str) -> None:
        self._found.pop(client_id, None)
        self._caught.pop(client_id, None)
