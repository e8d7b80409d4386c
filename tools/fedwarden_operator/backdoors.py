"""Whether a federation's reviews look for backdoors, and which ones they have found."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fedwarden.policies import Hardened
from fedwarden.policies.hardened.memory import recall
from fedwarden.policies.hardened.round_warnings import MIN_UPDATES
from fedwarden.stores.numbering import Fate, Numbering
from fedwarden.stores.records import Entry, FederationRecord
from fedwarden.verdicts import Mode, Reason, Ruling
from fedwarden_operator.evidence_schemas import SCHEMAS, schema_name
from fedwarden_operator.overview import Overview

FOUND = "backdoor_found"
"""The code of a round's warning that confirms a trigger. Its message names the teachers."""


@dataclass(frozen=True)
class Backdoor:
    """A trigger that a review confirmed."""

    round: int | None
    """None if that review was not read."""
    message: str
    last_unlearnt: int | None = None
    """The latest round, from that one on, whose correction unlearnt triggers."""
    fate: Fate = Fate.STANDS
    """Of the round in which it was found."""

    @property
    def text(self) -> str:
        if self.round is None:
            return self.message
        found = f"Found in round {self.round}{self.fate.note}: {self.message}"
        if self.last_unlearnt is None:
            return f"{found} No unlearning has run since."
        return f"{found} Unlearning last ran in round {self.last_unlearnt}."


class BackdoorLog:
    """Takes reviews oldest first."""

    def __init__(self, entries: Iterable[Entry] = (), numbering: Numbering | None = None) -> None:
        self._numbering = numbering or Numbering()
        self._found: list[tuple[int, str]] = []
        self._unlearnt = 0
        for entry in entries:
            if isinstance(entry.event, Ruling):
                self.add(entry.event)

    def add(self, ruling: Ruling) -> None:
        self._numbering.add(ruling)
        self._found += [(ruling.round, w.message) for w in ruling.warnings if w.code == FOUND]
        if ruling.triggers:
            self._unlearnt = ruling.round

    def found(self, federation: FederationRecord) -> list[Backdoor]:
        gone = Backdoor(None, "A backdoor was found before the oldest review that was read.")
        found = [gone] * (confirmed_triggers(federation) > len(self._found))
        number, fate = self._numbering.number, self._numbering.fate
        for review, message in self._found:
            unlearnt = number(self._unlearnt) if self._unlearnt >= review else None
            found.append(Backdoor(number(review), message, unlearnt, fate(review)))
        return found


def confirmed_triggers(federation: FederationRecord) -> int:
    """How many the policy watches. It spares a reader the history where there are none."""
    ours = (federation.policy, federation.memory_version) == (
        Hardened.name,
        Hardened.memory_version,
    )
    return int(recall(federation.memory, "confirmed")[:1].sum()) if ours else 0


def anonymous(warnings: Iterable[Reason]) -> Iterator[Reason]:
    """A round's warnings, for a reader who must not learn other clients' ids."""
    return (
        Reason(FOUND, "A backdoor was found in the model.") if one.code == FOUND else one
        for one in warnings
    )


def not_searched(overview: Overview) -> str:
    """A sentence if the last review did not look for backdoors, or else nothing."""
    for entry in reversed(overview.entries):
        if isinstance(entry.event, Ruling):
            cause = why_not_searched(entry.event, entry.evidence_version)
            return cause and f"The last review did not search for backdoors: {cause}."
    return ""


def why_not_searched(ruling: Ruling, version: int) -> str:
    """Why this review did not look for backdoors, or nothing if it did."""
    keys = {key for verdict in ruling.verdicts.values() for key in verdict.evidence}
    if "suspicion" in keys:
        few = any(one.code == "few_updates" for one in ruling.warnings)
        return f"that needs {MIN_UPDATES} updates from active clients" * few
    if ruling.policy != Hardened.name:
        return f"the search is part of the policy {Hardened.name!r}, not of {ruling.policy!r}"
    if ruling.mode is not Mode.CLEAN_SET:
        return "the federation has no clean set"
    if not keys:
        return "it had no update to judge"
    if version != Hardened.evidence_version:
        # Another version looks in its own way, and its legend names the figures that show it.
        if (schema := SCHEMAS.get(schema_name(ruling.policy, version))) is None:
            return ""
        own = {key for key, field in schema.items() if field and "backdoor" in field.decides}
        return "" if own & keys else "the signal `backdoor` did not run"
    return (
        "`without` switches it off, the task has no classes, or the model's inputs cannot be "
        "searched"
    )
