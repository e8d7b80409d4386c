"""Attacks in a random direction, which need no knowledge of any other client."""

from dataclasses import dataclass

import numpy as np

from fedwarden_lab.attacks.base import Attack, Context
from fedwarden_lab.network import Matrix, Vector


@dataclass(frozen=True)
class Gaussian(Attack):
    """Independent draws from N(0, 0.1²)."""

    sigma: float = 0.1

    def forge(self, context: Context) -> Matrix:
        shape = (len(context.attackers), len(context.weights))
        return np.float32(self.sigma) * context.rng.standard_normal(shape, dtype=np.float32)


@dataclass(frozen=True)
class PoisonedFL(Attack):
    """One random sign vector for the whole run, sized after the last global step."""

    scale: float = 8.0

    def forge(self, context: Context) -> Vector:
        if "signs" not in context.memory:
            choices = np.array([-1, 1], np.float32)
            context.memory["signs"] = context.rng.choice(choices, len(context.weights))
        signs: Vector = context.memory["signs"]
        # Until the model has moved, the attackers' own training stands in for its step.
        step = context.last_step if context.last_step.any() else context.own.mean(axis=0)
        sizes: Vector = np.abs(step)
        return np.float32(self.scale) * sizes * signs
