"""Centered clipping (Karimireddy et al., 2021)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedwarden.config.options import check_range
from fedwarden.numerics.geometry import clipping, distances_to
from fedwarden.numerics.merging import WeightedSum
from fedwarden.rules.base import AcceptedUpdates, Reducer, Rule


@dataclass(frozen=True)
class CenteredClipping(Rule):
    """v ← v + mean(clip(uᵢ − v, τ)), starting from the last round's step, or from zero."""

    uses_previous_step: ClassVar[bool] = True

    radius: float | None = None
    """τ. By default the median of the distances ‖uᵢ − v‖, which suits any model's scale."""
    iterations: int = 1

    def __post_init__(self) -> None:
        if self.radius is not None:
            check_range("radius", self.radius, 0)
        check_range("iterations", self.iterations, 1, 1000, whole=True)

    def reducer(self, accepted: AcceptedUpdates) -> Reducer:
        gram, n = accepted.gram(), len(accepted)
        centre = np.append(np.zeros(n), -1.0)  # The extra row is the last step, negated.
        for _ in range(self.iterations):
            distances = distances_to(gram, centre)[:n]
            radius = np.median(distances) if self.radius is None else self.radius
            factors = clipping(distances, radius) / n
            centre = (1 - factors.sum()) * centre + np.append(factors, 0.0)
        return WeightedSum(centre)
