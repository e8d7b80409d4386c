"""Repair: move a harmful update the least distance at which it no longer raises the clean loss.

Let the rows of G be the descent directions of the clean set's groups. An update u that raises the
mean clean loss becomes u + Gᵀλ, the nearest vector that raises no group's loss. This is the
projection of Gradient Episodic Memory (Lopez-Paz and Ranzato, 2017). It needs only Gu and GGᵀ.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.measure.gains import Gains
from fedwarden.numerics.geometry import ratio, shares
from fedwarden.numerics.nnls import nnls
from fedwarden.tensors import Array
from fedwarden.verdicts import Reason

_RIDGE = 1e-6
"""Keeps the projection defined where two groups have one direction."""
_FLAT = 1e-40
"""A direction with a smaller squared norm is rounding, and its coefficient would overflow."""
_NAMED = 2


@dataclass(frozen=True)
class Repairs:
    """Of n updates, against g groups."""

    coefficients: Array
    """Of each probe direction in the round's correction."""
    norms: Array
    """n: the L2 norm of each update's repair."""
    gains: Array
    """n x g: how much each update lowered each group's loss, before its repair."""
    names: Sequence[str]

    @classmethod
    def of(cls, gains: Gains, parts: Array, other_source: Array) -> "Repairs":
        """`parts` are the updates' coefficients in the merge."""
        members = np.repeat(gains.groups, 2) == np.arange(gains.groups.max() + 1)[:, None]
        pooling = np.array([shares(gains.sizes * row) for row in members])
        products = np.nan_to_num(gains.products, posinf=0, neginf=0)
        by_group, mean = products @ pooling.T, products @ shares(gains.sizes)
        steps = np.zeros_like(products)
        harmful = np.flatnonzero((mean < 0) & (parts > 0))
        if len(harmful) and np.isfinite(gains.gram).all():
            steps[harmful] = project(pooling @ gains.gram @ pooling.T, by_group[harmful]) @ pooling
        gram = np.nan_to_num(gains.gram)
        steps *= (reliability(gram, steps) * _unabsorbed(mean, parts, other_source))[:, None]
        return cls(
            parts @ steps, np.sqrt(_products(gram, steps, steps).clip(0)), by_group, gains.names
        )

    def reason(self, row: int, share: float) -> Reason:
        worst = [k for k in np.argsort(self.gains[row])[:_NAMED] if self.gains[row, k] < 0]
        named = " and ".join(self.names[k] for k in worst) if self.names else ""
        where = named and f", most on {named},"
        amount = f"{share:.0%}" if share >= 0.01 else "Under 1%"
        return Reason(
            "repaired",
            f"{amount} of this update conflicted with the clean set{where} and was removed. "
            "That costs no weight and no reputation.",
        )


def project(gram: Array, gains: Array) -> Array:
    """For each row b = Gu, the λ ≥ 0 that minimises ‖u + Gᵀλ‖. Then G(u + Gᵀλ) ≥ 0."""
    scales = ratio(gram.diagonal() > _FLAT, np.sqrt(gram.diagonal()))
    cosines = gram * np.outer(scales, scales) + _RIDGE * np.eye(len(gram))
    return np.asarray(np.array([nnls(cosines, -row * scales) for row in gains]) * scales)


def reliability(gram: Array, steps: Array) -> Array:
    """⟨a, b⟩ / ‖(a + b)/2‖², where a and b are a repair as each half of the clean set makes it.

    This split-half reliability is the share of a repair that holds for data beyond the clean set.
    The rest would only teach the model those very rows.
    """
    first = np.arange(len(gram)) % 2 == 0
    shared = _products(gram, 2 * steps * first, 2 * steps * ~first)
    return ratio(shared, _products(gram, steps, steps)).clip(0, 1)


def _unabsorbed(mean: Array, parts: Array, other_source: Array) -> Array:
    """The share of each repair to make. The round's gains pay for the harm of other sources first.

    Such a source must trade some of the clean set's loss for its own, as it does under FedAvg. It
    is repaired only as far as it would undo more than the other updates gain.
    """
    harm = (parts * other_source) @ -mean.clip(None, 0)
    return np.asarray(1 - other_source * min(1, float(ratio(parts @ mean.clip(0), harm))))


def _products(gram: Array, left: Array, right: Array) -> Array:
    return np.asarray((left @ gram * right).sum(axis=1))
