"""What the reviews behind one model did, counted by site and by reason."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Self

from fedwarden.review.fingerprint import SECURE
from fedwarden.stores.records import Action, Entry
from fedwarden.verdicts import Mode, Ruling
from fedwarden_operator.backdoors import FOUND, why_not_searched


@dataclass
class Reviews:
    """The rounds that led to the model. Undone and later ones count only as sent."""

    rounds: int = 0
    enforced: int = 0
    with_clean_set: int = 0
    policies: Counter[str] = field(default_factory=Counter)
    unsearched: Counter[str] = field(default_factory=Counter)
    """The rounds without a search for backdoors, by cause."""
    backdoors: list[str] = field(default_factory=list)
    sent: Counter[str] = field(default_factory=Counter)
    masked: int = 0
    """How many of the updates that were sent were under secure aggregation."""
    judged: Counter[str] = field(default_factory=Counter)
    merged: Counter[str] = field(default_factory=Counter)
    weights: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Each site's weights, summed over the rounds."""
    reasons: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each code, how many of each site's updates had it."""
    actions: list[tuple[float, Action]] = field(default_factory=list)

    @classmethod
    def of(cls, history: Iterable[Entry], request_ids: Collection[str]) -> Self:
        """`request_ids` are those of the model's rounds."""
        found = cls()
        for entry in history:
            if isinstance(entry.event, Action):
                found.actions.append((entry.time, entry.event))
                continue
            found.sent.update(entry.event.verdicts.keys())
            found.masked += len(entry.event.verdicts) * entry.digest.startswith(SECURE)
            if entry.event.request_id in request_ids:
                found._add(entry.event, entry.evidence_version)
        return found

    def _add(self, ruling: Ruling, evidence_version: int) -> None:
        self.rounds += 1
        self.enforced += ruling.enforced
        self.with_clean_set += ruling.mode is Mode.CLEAN_SET
        self.policies[ruling.policy] += 1
        if cause := why_not_searched(ruling, evidence_version):
            self.unsearched[cause] += 1
        self.backdoors += [each.message for each in ruling.warnings if each.code == FOUND]
        self.judged.update(ruling.verdicts.keys())
        for name, verdict in ruling.merged.items():
            self.merged[name] += 1
            self.weights[name] += verdict.weight
        for name, verdict in ruling.verdicts.items():
            for code in {reason.code for reason in verdict.reasons}:
                self.reasons[code][name] += 1
