"""Whether a fault explains a client that is unlike the clean images, or another source could.

An explanation is the statistics that the clean images would have with some change to some of them.
Another camera can be as far from the clean images as a fault is, so distance proves nothing. But a
fault leads to a known place, where an honest source has no reason to be.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedwarden.tensors import Array
from fedwarden.waffle import texture

SMOOTH_SHARE_DEVIATION = 0.15
"""The share of smooth images can be 0 in every clean client, and yet differ between sources."""
MARGIN = 3
"""A fault must be this many times nearer than every harmless explanation."""
FAULTY_SHARES = np.linspace(0.2, 1, 17)
HARMLESS_SHARES = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class Fault:
    """The explanation that fits a client."""

    code: str
    share: float
    """Of the client's images."""


def diagnose(
    client: Array,
    clean: Array,
    covariance: Array,
    harmless: Array,
    harmful: Mapping[str, Array],
) -> Fault | None:
    """The nearest fault, if no harmless explanation comes close to it.

    `client` and `clean` are pooled statistics, and `covariance` is that of clean clients. Each row
    of `harmless` and `harmful` is the statistics of the clean images after one change to them all.
    """
    # The mean levels follow the contrast, which says nothing of a fault.
    used = slice(scales := texture.scales_of(clean), None)
    extra = np.diag(np.arange(len(clean)) == 2 * scales - 1) * SMOOTH_SHARE_DEVIATION**2
    whitener = np.linalg.cholesky(np.linalg.inv((covariance + extra)[used, used]))

    def distances(changes: Array, shares: Array) -> Array:
        """For each share, the distance to the nearest of the changes."""
        offsets = (texture.mix(clean, changes, shares) - client)[..., used]
        return np.asarray(np.linalg.norm(offsets @ whitener, axis=-1).min(axis=1))

    fits = {code: distances(changes, FAULTY_SHARES) for code, changes in harmful.items()}
    code = min(fits, key=lambda each: fits[each].min())
    if distances(harmless, HARMLESS_SHARES).min() <= MARGIN * fits[code].min():
        return None
    return Fault(code, float(FAULTY_SHARES[fits[code].argmin()]))
