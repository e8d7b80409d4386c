"""No defence: for reference runs, and for a robust rule or a screen on its own."""

from dataclasses import dataclass
from typing import ClassVar

from fedwarden.policies.base import Finding, Plan, Policy, Round, State


@dataclass(frozen=True)
class AcceptAll(Policy):
    """Weighs every well-formed update by its number of examples, and keeps no reputation."""

    name: ClassVar[str] = "none"

    def decide(self, round_: Round, state: State, measured: None) -> Plan:
        findings = map(Finding, round_.counts.tolist())
        return Plan(dict(zip(round_.client_ids, findings, strict=True)), state)
