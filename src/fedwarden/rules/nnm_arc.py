"""Adaptive robust clipping, nearest-neighbour mixing, then a trimmed mean (Allouah et al.)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fedwarden.numerics.geometry import clipping, norms, squared_distances
from fedwarden.numerics.merging import WeightedSum
from fedwarden.rules.base import AcceptedUpdates, BoundedRule, Reducer
from fedwarden.rules.trimming import trimmed_mean
from fedwarden.tensors import Array


def adaptive_clipping(gram: Array, attackers: int) -> Array:
    """The factors that clip the ⌊2(f/n)(n − f)⌋ largest norms to the next one."""
    n, l2_norms = len(gram), norms(gram)
    return clipping(l2_norms, np.sort(l2_norms)[-1 - 2 * attackers * (n - attackers) // n])


def neighbour_mixing(gram: Array, attackers: int) -> Array:
    """The matrix that replaces each update by the mean of its n − f nearest, itself included."""
    count = len(gram) - attackers
    nearest = np.argsort(squared_distances(gram), kind="stable")[:, :count]
    mixing = np.zeros_like(gram)
    np.put_along_axis(mixing, nearest, 1 / count, axis=1)
    return mixing


@dataclass(frozen=True)
class NnmArc(BoundedRule):
    """Clips, mixes, and cuts f values from each end of every coordinate."""

    def reducer(self, accepted: AcceptedUpdates) -> Reducer:
        gram, f = accepted.gram(), self.assumed_attackers(len(accepted))
        scales = adaptive_clipping(gram, f)
        mix = WeightedSum(neighbour_mixing(gram * np.outer(scales, scales), f) * scales)
        return partial(_mixed_then_trimmed, mix, f)


def _mixed_then_trimmed(mix: Reducer, cut: int, block: Array) -> Array:
    return trimmed_mean(mix(block), cut)
