"""The geometric median, by the smoothed Weiszfeld algorithm (Pillutla et al., 2022)."""

from dataclasses import dataclass

import numpy as np

from fedwarden.numerics.geometry import distances_to, shares
from fedwarden.numerics.merging import WeightedSum
from fedwarden.rules.base import AcceptedUpdates, Reducer, Rule
from fedwarden.tensors import Array

_SMOOTHING = 1e-6
_TOLERANCE = 1e-9
_MAX_STEPS = 1000


def weiszfeld(gram: Array) -> Array:
    """The coefficients c for which Σ cᵢuᵢ has the least sum of distances to the updates.

    Every iterate is a mix of the updates, so the steps need only their Gram matrix.
    """
    point = shares(np.ones(len(gram)))
    for _ in range(_MAX_STEPS):
        last, point = point, shares(1 / np.maximum(_SMOOTHING, distances_to(gram, point)))
        if np.allclose(point, last, rtol=_TOLERANCE, atol=0):
            break
    return point


@dataclass(frozen=True)
class GeometricMedian(Rule):
    """The point with the least sum of distances to the updates."""

    def reducer(self, accepted: AcceptedUpdates) -> Reducer:
        return WeightedSum(weiszfeld(accepted.gram()))
