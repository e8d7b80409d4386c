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
    request_id: str
    earlier: int
    """How many of its updates were merged before that one."""
    merged: int = 0
    """And how many from it on."""

    @property
    def advice(self) -> str:
        text = f"The last round before its first suspect update is {self.round - 1}."
        since = f"the {count(self.merged, 'update')} of it merged since"
        if not self.merged:
            text += " None of its updates has been merged since."
        elif found := REQUEST_ID.fullmatch(self.request_id):
            # The aggregator counts its own rounds, which differ after an earlier rollback.
            text += f" `fedwarden rollback {int(found['round']) - 1}` undoes {since}."
        else:
            text += f" The model of that round lacks {since}."
        if self.earlier:
            text += f" Before that, {count(self.earlier, 'update')} of it raised no doubt."
        return text


class Suspicions:
    """Takes verdicts oldest first."""

    def __init__(self) -> None:
        self._found: dict[str, Suspicion] = {}
        self._unsuspected: dict[str, int] = {}

    def of(self, client_id: str) -> Suspicion | None:
        return self._found.get(client_id)

    def hear(self, ruling: Ruling, verdict: Verdict) -> None:
        name, merged = verdict.client_id, share_of(verdict, ruling.enforced) > 0
        faulted = treatment_of(verdict, ruling.enforced).faulted and has_reputation(verdict)
        if name not in self._found and (faulted or "downweighted" in codes_of(verdict)):
            earlier = self._unsuspected.get(name, 0)
            self._found[name] = Suspicion(ruling.round, ruling.request_id, earlier)
        if found := self._found.get(name):
            self._found[name] = replace(found, merged=found.merged + merged)
        else:
            self._unsuspected[name] = self._unsuspected.get(name, 0) + merged

    def forgive(self, client_id: str) -> None:
        self._found.pop(client_id, None)
