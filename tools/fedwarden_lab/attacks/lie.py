"""A Little Is Enough (Baruch, Baruch and Goldberg, NeurIPS 2019)."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedwarden_lab.attacks.base import Attack, Context, Knowledge, moments
from fedwarden_lab.network import Vector


def largest_z(n: int, f: int) -> float:
    """Φ⁻¹((n − f − s)/(n − f)), with s = ⌊n/2 + 1⌋ − f supporters, and at least one."""
    supporters = max(n // 2 + 1 - f, 1)
    if n - f <= supporters:
        return 0.0
    return NormalDist().inv_cdf((n - f - supporters) / (n - f))


@dataclass(frozen=True)
class Lie(Attack):
    """μ − zσ. Without `z`, the paper's value for the round: 0 for 2 attackers of 16."""

    knowledge: Knowledge = "full"
    z: float | None = None

    def forge(self, context: Context) -> Vector:
        mean, deviation = moments(context.known(self.knowledge))
        f = len(context.attackers)
        z = largest_z(f + len(context.honest_clients), f) if self.z is None else self.z
        return mean - np.float32(z) * deviation
