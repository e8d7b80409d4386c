"""Since when a client has been in doubt, and so how far to roll the model back."""

from dataclasses import dataclass, replace

from fedwarden.verdicts import Ruling, Verdict
from fedwarden.wire.request_ids import REQUEST_ID
from fedwarden_operator.treatments import codes_of, has_reputation, share_of, treatment_of
from fedwarden_operator.wording import count


@dataclass(frozen=True)
class Suspicion:
    """From a client's first update that was rejected or lost most of its weight."""

    round: int
    training: int | None
    """The aggregator's own round, if one asked. The two differ after a rollback."""
    earlier: int
    """How many of its updates were merged before that one."""
    merged: int = 0
    """And how many from it on."""
    undone: bool = False
    """Whether the aggregator has gone back since. `training` and `merged` then count from there."""
    kept_from: int = 1
    """The first review that the history still holds."""

    @property
    def advice(self) -> str:
        text = f"The last round before its first suspect update is {self.round - 1}."
        since = f"the {count(self.merged, 'update')} of it merged since"
        if not self.merged and self.undone:
            text += " The aggregator has gone back since, so there is nothing more to undo."
        elif not self.merged:
            text += " None of its updates has been merged since."
        elif self.training:
            text += f" `fedwarden rollback {self.training - 1}` undoes {since}."
        else:
            text += f" The model of that round lacks {since}."
        if self.earlier:
            text += f" Before that, {count(self.earlier, 'update')} of it raised no doubt."
        if self.kept_from > 1:
            text += f" Reviews before round {self.kept_from} are gone, and may have doubted it too."
        return text


class Suspicions:
    """Takes reviews oldest first."""

    def __init__(self) -> None:
        self._found: dict[str, Suspicion] = {}
        self._unsuspected: dict[str, int] = {}
        self._first = 0

    def of(self, client_id: str) -> Suspicion | None:
        return self._found.get(client_id)

    def hear(self, ruling: Ruling) -> None:
        self._first = self._first or ruling.round
        asked = REQUEST_ID.fullmatch(ruling.request_id)
        training = int(asked["round"]) if asked else None
        for name, found in self._found.items():
            if training and found.training and training <= found.training:
                self._found[name] = replace(found, training=training, merged=0, undone=True)
        for verdict in ruling.verdicts.values():
            self._hear(ruling, verdict, training)

    def _hear(self, ruling: Ruling, verdict: Verdict, training: int | None) -> None:
        name, merged = verdict.client_id, share_of(verdict, ruling.enforced) > 0
        faulted = treatment_of(verdict, ruling.enforced).faulted and has_reputation(verdict)
        if name not in self._found and (faulted or "downweighted" in codes_of(verdict)):
            earlier = self._unsuspected.get(name, 0)
            self._found[name] = Suspicion(ruling.round, training, earlier, kept_from=self._first)
        if found := self._found.get(name):
            self._found[name] = replace(found, merged=found.merged + merged)
        else:
            self._unsuspected[name] = self._unsuspected.get(name, 0) + merged

    def forgive(self, client_id: str) -> None:
        self._found.pop(client_id, None)
