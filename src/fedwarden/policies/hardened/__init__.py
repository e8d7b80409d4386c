"""The hardened policy: measure a round, then bound, weigh and exclude. See docs/hardened.md."""

from fedwarden.policies.hardened.policy import Hardened

__all__ = ["Hardened"]
