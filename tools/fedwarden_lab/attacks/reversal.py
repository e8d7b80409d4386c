"""Attacks that point backwards."""

from dataclasses import dataclass

import numpy as np

from fedwarden_lab.attacks.base import Attack, Context, Knowledge
from fedwarden_lab.network import Matrix, Vector


@dataclass(frozen=True)
class InnerProduct(Attack):
    """Inner-product manipulation: −2μ."""

    knowledge: Knowledge = "full"
    scale: float = 2.0

    def forge(self, context: Context) -> Vector:
        mean: Vector = context.known(self.knowledge).mean(axis=0)
        return np.float32(-self.scale) * mean


@dataclass(frozen=True)
class Boost(InnerProduct):
    """−100μ: one update that outweighs all others."""

    scale: float = 100.0


@dataclass(frozen=True)
class SignFlip(Attack):
    """Each attacker sends the negative of its honest update."""

    scale: float = 1.0

    def forge(self, context: Context) -> Matrix:
        return np.float32(-self.scale) * context.own
