"""The policies that judge a round's updates."""

from fedwarden.policies.accept_all import AcceptAll
from fedwarden.policies.base import Finding, Outcome, Policy, Round, State
from fedwarden.policies.triguard import TriGuard

POLICIES: dict[str, type[Policy]] = {policy.name: policy for policy in (TriGuard, AcceptAll)}
DEFAULT_POLICY = TriGuard.name

__all__ = [
    "DEFAULT_POLICY",
    "POLICIES",
    "AcceptAll",
    "Finding",
    "Outcome",
    "Policy",
    "Round",
    "State",
    "TriGuard",
]
