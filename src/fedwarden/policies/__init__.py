"""The policies that judge a round's updates."""

from fedwarden.policies.accept_all import AcceptAll
from fedwarden.policies.base import Finding, Plan, Policy, Round, State
from fedwarden.policies.hardened import Hardened
from fedwarden.policies.triguard import TriGuard

POLICIES: dict[str, type[Policy]] = {
    policy.name: policy for policy in (Hardened, TriGuard, AcceptAll)
}
DEFAULT_POLICY = Hardened.name

__all__ = [
    "DEFAULT_POLICY",
    "POLICIES",
    "AcceptAll",
    "Finding",
    "Hardened",
    "Plan",
    "Policy",
    "Round",
    "State",
    "TriGuard",
]
