"""The hardened policy: TriGuardFL's three steps, mended. docs/hardened.md has the reasons."""

from fedwarden.policies.hardened.policy import Hardened

__all__ = ["Hardened"]
