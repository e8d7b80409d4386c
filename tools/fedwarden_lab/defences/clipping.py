"""Norm clipping with weak noise (Sun, Kairouz, Suresh and McMahan, 2019)."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import NonNegativeFloat

from fedwarden.numerics.geometry import clipping
from fedwarden_lab.defences.base import Defence, Merge, Round, ServerState, average
from fedwarden_lab.network import Vector


def l2_norms(round_: Round, server: ServerState) -> Vector:
    norms = np.linalg.norm(round_.updates[:, : server.network.layout.parameters], axis=1)
    return np.asarray(norms, np.float32)


def clipped(round_: Round, server: ServerState, bound: float) -> Round:
    factors = clipping(l2_norms(round_, server), bound).astype(np.float32)
    return replace(round_, updates=round_.updates * factors[:, None])


def noisy(weights: Vector, server: ServerState, sigma: float) -> Vector:
    """Gaussian noise on the parameters. On a running variance it could leave a negative one."""
    d, weights = server.network.layout.parameters, weights.copy()
    weights[:d] += sigma * server.rng.standard_normal(d, np.float32)
    return weights


@dataclass
class ClipAndNoise(Defence):
    """Clips updates to their median norm, and adds Gaussian noise to their mean."""

    sigma: NonNegativeFloat = 0.001

    def decide(self, round_: Round) -> Merge:
        bounded = clipped(round_, self.server, float(np.median(l2_norms(round_, self.server))))
        return Merge(noisy(average(bounded, round_.counts), self.server, self.sigma))
