"""Finding each client's first suspect update, and so how far to roll the model back."""

from dataclasses import dataclass, replace

from fedwarden.verdicts import Ruling, Verdict
from fedwarden.wire.request_ids import REQUEST_ID
from fedwarden_operator.formatting import count
from fedwarden_operator.outcomes import codes_of, has_reputation, outcome_of, share_of
from fedwarden_operator.trigger_evidence import SUCCESS


@dataclass(frozen=True)
class SuspectUpdate:
    """A client's first update that was rejected or lost most of its weight."""

    round: int
    aggregator_round: int | None
    """None if another stack asked for the review. After a rollback it differs from `round`."""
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

    @property
    def advice(self) -> str:
        text = f"Its first suspect update came in round {self.round}."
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
            text += f" `fedwarden rollback {self.aggregator_round - 1}` undoes {since}."
        else:
            text += f" To undo {since}, go back to the model from before round {self.round}."
        if self.first_retained > 1:
            text += (
                f" The reviews before round {self.first_retained} are gone from the history, so it "
                "may have been suspect earlier."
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

    @property
    def advice(self) -> str:
        text = f"It was caught teaching a backdoor in round {self.caught}, when the model had it. "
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
                text += f"`fedwarden rollback {number - 1}`."
            else:
                text += f"go back to the model from before round {review}."
        if self.first_retained > 1:
            text += (
                f" The reviews before round {self.first_retained} are gone from the history, so it "
                "may have taken part earlier."
            )
        return text


class RollbackAdvisor:
    """Takes reviews oldest first."""

    def __init__(self) -> None:
        self._found: dict[str, SuspectUpdate] = {}
        self._merged_before: dict[str, int] = {}
        self._first_merged: dict[str, tuple[int, int | None]] = {}
        self._caught: dict[str, int] = {}
        self._first = self._last_unlearnt = 0

    def of(self, client_id: str) -> SuspectUpdate | None:
        return self._found.get(client_id)

    def teacher(self, client_id: str) -> Teacher | None:
        if (caught := self._caught.get(client_id)) is None:
            return None
        unlearnt = self._last_unlearnt >= caught
        return Teacher(caught, self._first_merged.get(client_id), unlearnt, self._first)

    def add(self, ruling: Ruling) -> None:
        self._first = self._first or ruling.round
        asked = REQUEST_ID.fullmatch(ruling.request_id)
        number = int(asked["round"]) if asked else None
        for name, found in self._found.items():
            if number and found.aggregator_round and number <= found.aggregator_round:
                self._found[name] = replace(
                    found, aggregator_round=number, merged_since=0, rolled_back=True
                )
        for name, (_, merged_in) in list(self._first_merged.items()):
            if number and merged_in and number <= merged_in:
                del self._first_merged[name]
        if ruling.triggers:
            self._last_unlearnt = ruling.round
        for verdict in ruling.verdicts.values():
            self._add_verdict(ruling, verdict, number)

    def _add_verdict(self, ruling: Ruling, verdict: Verdict, number: int | None) -> None:
        name, merged = verdict.client_id, share_of(verdict, ruling.enforced) > 0
        rejected = outcome_of(verdict, ruling.enforced).rejects_update and has_reputation(verdict)
        penalised = rejected or "downweighted" in codes_of(verdict)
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
