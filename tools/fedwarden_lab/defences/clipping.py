"""Norm clipping with weak noise (Sun, Kairouz, Suresh and McMahan, 2019)."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import NonNegativeFloat

from fedwarden.numerics.geometry import clipping
from fedwarden_lab.defences.base import Arrivals, Defence, Holdings, Merge, average
from fedwarden_lab.network import Vector


def lengths_of(round_: Arrivals, server: Holdings) -> Vector:
    lengths = np.linalg.norm(round_.updates[:, : server.network.layout.parameters], axis=1)
    return np.asarray(lengths, np.float32)


def clipped(round_: Arrivals, server: Holdings, bound: float) -> Arrivals:
    factors = clipping(lengths_of(round_, server), bound).astype(np.float32)
    return replace(round_, updates=round_.updates * factors[:, None])


def noisy(weights: Vector, server: Holdings, sigma: float) -> Vector:
    """Gaussian noise on the parameters. On a running variance it could leave a negative one."""
    d, weights = server.network.layout.parameters, weights.copy()
    weights[:d] += sigma * server.rng.standard_normal(d, np.float32)
    return weights


@dataclass
class ClipAndNoise(Defence):
    """Clips updates to their median length, and adds Gaussian noise to their mean."""

    sigma: NonNegativeFloat = 0.001

    def decide(self, round_: Arrivals) -> Merge:
        bounded = clipped(round_, self.server, float(np.median(lengths_of(round_, self.server))))
        return Merge(noisy(average(bounded, round_.counts), self.server, self.sigma))
