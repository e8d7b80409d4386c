"""`harmful`: harm to the clean set that another source cannot explain.

The statistic is the validation gain of Zeno++ (Xie et al., 2020), −⟨∇L, u⟩, over its standard
error: a t-test. Harm alone is repaired, and costs nothing. It is a strike
only where the client also opposes its peers, with no sign that its inputs differ from theirs.
Such a suspect's gain is calibrated, so that its mix of labels neither hides harm nor looks like it.
"""

from statistics import NormalDist

import numpy as np

from fedwarden.measure.gains import Gains
from fedwarden.numerics.geometry import shares
from fedwarden.policies.hardened.scores import Scores
from fedwarden.tensors import Array

_MAX_T = 99


def t_statistics(gains: Gains) -> Array:
    """The mean gain over its standard error, from its variance between and within the strata.

    A skewed mix of labels helps some strata and harms others, so it is seldom significant.
    """
    first, second = gains.products[:, ::2], gains.products[:, 1::2]
    sizes, mean = gains.sizes[::2] + gains.sizes[1::2], gains.products @ shares(gains.sizes)
    between, within = (first + second) / 2 - mean[:, None], (first - second) / 2
    variance = (np.square(between) + sizes * np.square(within)) @ shares(sizes)
    return np.asarray(np.nan_to_num(mean / np.sqrt(variance / sizes.sum())).clip(-_MAX_T, _MAX_T))


def critical_t(risk: float, degrees: int) -> float:
    """Student's upper quantile, by the first three terms of its Cornish-Fisher expansion."""
    z = -NormalDist().inv_cdf(risk)
    return z + (z**3 + z) / (4 * degrees) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * degrees**2)


def harmful(
    gains: Gains, calibrated: Gains | None, suspect: Array, active: Array, risk: float
) -> Scores:
    """`risk` is the chance that the draw of the clean set alone makes a harmless update harmful.

    On probation the burden of proof is the client's, so a suspect fails by any harm.
    """
    t = t_statistics(gains)
    if calibrated:
        t = np.where(suspect, t_statistics(calibrated), t)
    significant = t < -critical_t(risk, len(gains.groups)) * active
    return Scores(
        1.0 * (significant & suspect),
        lambda row: (
            f"It raises the loss on the clean set by {-t[row]:.1f} standard errors. Another source "
            "of data cannot explain that: its inputs look like the other clients', and its recent "
            "updates teach the opposite of theirs."
        ),
        {"gain": t},
    )
