"""FLAME (Nguyen et al., USENIX Security 2022)."""

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeFloat

from fedwarden.errors import needs_extra
from fedwarden.numerics.geometry import cosine_matrix
from fedwarden.tensors import Array
from fedwarden_lab.defences.base import Defence, Merge, Round, average
from fedwarden_lab.defences.clipping import clipped, l2_norms, noisy


def majority(models: Array) -> Array:
    """Whether each model is in the one cluster, by cosine distance, that holds most of them."""
    if len(models) < 3:
        return np.ones(len(models), bool)
    with needs_extra("lab"):
        from sklearn.cluster import HDBSCAN

    distances = (1 - cosine_matrix(models @ models.T)).clip(0)
    clustering = HDBSCAN(
        len(models) // 2 + 1, 1, metric="precomputed", allow_single_cluster=True, copy=True
    )
    return np.asarray(clustering.fit_predict(distances) >= 0)


@dataclass
class Flame(Defence):
    """Keeps the largest cluster of models, clips them to the median norm, and adds noise."""

    noise: NonNegativeFloat = 0.001
    """λ: the noise's deviation over the median norm."""

    def decide(self, round_: Round) -> Merge:
        d = self.server.network.layout.parameters
        kept = majority(np.add(round_.weights[:d], round_.updates[:, :d], dtype=float))
        bound = float(np.median(l2_norms(round_, self.server)))
        merged = average(clipped(round_, self.server, bound), 1.0 * kept)
        return Merge(noisy(merged, self.server, self.noise * bound), round_.only(~kept).clients)
