"""Min-Max and Min-Sum (Shejwalkar and Houmansadr, NDSS 2021): μ + γp with the largest safe γ."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedwarden.tensors import Array
from fedwarden_lab.attacks.base import Attack, Context, Knowledge, moments
from fedwarden_lab.network import Vector


@dataclass(frozen=True)
class _Bounded(Attack, ABC):
    knowledge: Knowledge = "full"
    direction: Literal["std", "unit", "sign"] = "std"
    """p is −σ, −μ/‖μ‖ or −sign μ."""

    def forge(self, context: Context) -> Vector:
        known = context.known(self.knowledge)
        mean, deviation = moments(known)
        # γ absorbs the length of p, so every direction is taken at length 1.
        p = -{"std": deviation, "unit": mean, "sign": np.sign(mean)}[self.direction]
        if not (length := np.linalg.norm(p)) > 0:
            return mean
        p = p / length
        centred = known - mean
        gram = (centred @ centred.T).astype(np.float64)
        radii = np.diag(gram)
        distances = radii[:, None] + radii - 2 * gram
        forged: Vector = mean + np.float32(self.gamma(radii, centred @ p, distances)) * p
        return forged

    @abstractmethod
    def gamma(self, radii: Array, along: Array, distances: Array) -> float:
        """γ from ‖uᵢ − μ‖², ⟨uᵢ − μ, p⟩ and ‖uᵢ − uⱼ‖²."""


class MinMax(_Bounded):
    """No farther from any known update than the two farthest are from each other."""

    def gamma(self, radii: Array, along: Array, distances: Array) -> float:
        # For each i: γ² − 2γ·along + radius ≤ diameter².
        return float(np.min(along + np.sqrt(np.maximum(along**2 - radii + distances.max(), 0))))


class MinSum(_Bounded):
    """Its sum of squared distances is at most the largest such sum of a known update."""

    def gamma(self, radii: Array, along: Array, distances: Array) -> float:
        # The terms in γ sum to zero, which leaves nγ² + Σ radius ≤ the largest sum.
        return float(np.sqrt(max(distances.sum(axis=1).max() - radii.sum(), 0) / len(radii)))
