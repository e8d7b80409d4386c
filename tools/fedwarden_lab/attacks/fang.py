"""The attack on trimmed mean and median of Fang, Cao, Jia and Gong (USENIX Security 2020)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from fedwarden_lab.attacks.base import Attack, Context, Knowledge
from fedwarden_lab.network import Matrix


@dataclass(frozen=True)
class Fang(Attack):
    """Per coordinate, a value just beyond the known extreme, against the sign of μ."""

    knowledge: Knowledge = "full"
    factor: Annotated[float, Field(ge=1)] = 2.0
    """Values are uniform between the extreme and this multiple, or fraction, of it."""

    def forge(self, context: Context) -> Matrix:
        known = context.known(self.knowledge)
        down = known.mean(axis=0) > 0
        extreme = np.where(down, known.min(axis=0), known.max(axis=0))
        limit = np.where(down == (extreme < 0), extreme * self.factor, extreme / self.factor)
        shares = context.rng.random((len(context.attackers), len(extreme)), dtype=np.float32)
        updates: Matrix = extreme + shares * (limit - extreme)
        return updates
