"""A policy that suspects a backdoor by a client's name."""

from dataclasses import dataclass

from fedwarden.policies import Finding, Plan, Policy
from fedwarden.verdicts import Reason


@dataclass(frozen=True)
class Suspicious(Policy):
    name = "suspicious"

    def decide(self, round_, state, measured):
        trigger = Finding(0, (Reason("large", "It is large."), Reason("backdoor", "A trigger.")))
        findings = {name: trigger if "trojan" in name else Finding(1) for name in round_.client_ids}
        found = [Reason("backdoor_found", "Taught by 'mole'.")] * ("mole" in round_.client_ids)
        return Plan(findings, state, tuple(found))
