"""The hardened policy: measure, bound, weigh and exclude. See docs/concepts/hardened.md."""

from fedwarden.policies.hardened.policy import Hardened

__all__ = ["Hardened"]
