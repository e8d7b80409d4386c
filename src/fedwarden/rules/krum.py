"""Krum and Multi-Krum (Blanchard et al., 2017)."""

from dataclasses import dataclass

import numpy as np

from fedwarden.config.options import check_range
from fedwarden.numerics.geometry import shares, squared_distances
from fedwarden.numerics.merging import WeightedSum
from fedwarden.rules.base import AcceptedUpdates, BoundedRule, Reducer
from fedwarden.tensors import Array


def krum_scores(gram: Array, attackers: int) -> Array:
    """Each update's sum of squared distances to its n − f − 2 nearest others (at least one)."""
    neighbours = max(1, len(gram) - attackers - 2)
    return np.asarray(np.sort(squared_distances(gram))[:, 1 : neighbours + 1].sum(axis=1))


@dataclass(frozen=True)
class Krum(BoundedRule):
    """The update with the lowest score."""

    def reducer(self, accepted: AcceptedUpdates) -> Reducer:
        return MultiKrum(self.attackers, keep=1).reducer(accepted)


@dataclass(frozen=True)
class MultiKrum(BoundedRule):
    """The mean of the updates with the lowest scores."""

    keep: int | None = None
    """m. By default n − f."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep is not None:
            check_range("keep", self.keep, 1, whole=True)

    def reducer(self, accepted: AcceptedUpdates) -> Reducer:
        n, f = len(accepted), self.assumed_attackers(len(accepted))
        best = np.argsort(krum_scores(accepted.gram(), f), kind="stable")[: self.keep or n - f]
        return WeightedSum(shares(np.isin(np.arange(n), best)))
