"""A policy that suspects a backdoor by a client's name, as no policy of the product does yet."""

from dataclasses import dataclass

from fedwarden.policies import Finding, Outcome, Policy
from fedwarden.verdicts import Reason


@dataclass(frozen=True)
class Suspicious(Policy):
    name = "suspicious"

    def __call__(self, round_, state):
        trigger = Finding(0, (Reason("large", "It is large."), Reason("backdoor", "A trigger.")))
        findings = {name: trigger if "trojan" in name else Finding(1) for name in round_.client_ids}
        return Outcome(findings, state)
