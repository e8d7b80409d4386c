"""ε of the Poisson-subsampled Gaussian mechanism, for adding or removing one row.

It is the upper bound of Opacus's PRV accountant: Gopi, Lee and Wutschitz (2021), "Numerical
Composition of Differential Privacy".
"""

import math
from functools import lru_cache
from warnings import catch_warnings

import numpy as np

from fedwarden.errors import InputError, needs_extra

_MARGIN = 0.01
"""The accountant adds its error bound to ε. This is the largest share of ε that it may be."""
_GRID_POINTS = 4e6
_LEAST_NOISE, _MOST_NOISE = 0.25, 2.0**16


@lru_cache(maxsize=4096)
def epsilon_of(noise_multiplier: float, sample_rate: float, steps: int, delta: float) -> float:
    """An upper bound on ε after these steps."""
    if not steps:
        return 0.0
    with needs_extra("privacy"):
        from opacus.accountants import PRVAccountant, RDPAccountant

    renyi, exact = RDPAccountant(), PRVAccountant()
    renyi.history = exact.history = [(noise_multiplier, sample_rate, steps)]
    # Opacus warns of its choice of Rényi orders, which only sizes the grid here.
    with catch_warnings(action="ignore"), np.errstate(all="ignore"):
        bound = max(0.0, float(renyi.get_epsilon(delta)))
        finest = 2 * (2 * bound + 3) * math.sqrt(steps * math.log(12_000 / delta) / 2)
        finest, error = finest / _GRID_POINTS, math.inf
        while error > max(finest, _MARGIN * bound):
            error = max(finest, _MARGIN / 2 * bound)
            try:
                found = float(exact.get_epsilon(delta, eps_error=error))
            except (RuntimeError, ValueError):  # Its grid fails on extremes, and Rényi's holds.
                break
            bound = max(0.0, found) if found < bound else bound
    return bound


@lru_cache(maxsize=256)
def noise_for(epsilon: float, delta: float, sample_rate: float, steps: int) -> float:
    """The least noise multiplier, to 0.3%, with which these steps spend at most `epsilon`."""

    def suffices(noise: float) -> bool:
        return epsilon_of(noise, sample_rate, steps, delta) <= epsilon

    high = 1.0
    while not suffices(high):
        if (high := 2 * high) > _MOST_NOISE:
            raise InputError(
                f"No amount of noise keeps {steps:,} steps within epsilon = {epsilon:g}: "
                "raise epsilon, or plan fewer rounds."
            )
    while (low := high / 2) >= _LEAST_NOISE and suffices(low):
        high = low
    while low >= _LEAST_NOISE and high > 1.003 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high
