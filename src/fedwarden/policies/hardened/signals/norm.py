"""`outsized`: an L2 norm that no amount of training explains, as in model replacement.

The statistic is ‖u‖ / (peak · max(1, count / median count)), where the peak is the largest recent
median norm. Beyond `clip`, the weight falls with its square, as an inverse variance does.
"""

import numpy as np

from fedwarden.numerics.geometry import clipping, ratio
from fedwarden.policies.hardened.medians import RunningMedian
from fedwarden.policies.hardened.memory import recall
from fedwarden.policies.hardened.scores import Scores
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array

GARBAGE = 20.0
"""A strike from here. A site's noise for differential privacy stays below it."""
PEAK_FADING = 0.98
"""A site that joins late sends updates as large as everyone's once were, so that fades slowly."""


def peak_norm(median: RunningMedian, memory: Memory) -> float:
    return max(median.low, PEAK_FADING * float(recall(memory, "peak", 1)[0]))


def outsized(
    norms: Array, median: RunningMedian, peak: float, relative_counts: Array, clip: float
) -> Scores:
    sizes = ratio(norms, median.high)
    excess = ratio(norms, max(peak, median.now)) / np.maximum(1, relative_counts)
    return Scores(
        np.where(excess < GARBAGE, 1 - clipping(excess, clip) ** 2, 1),
        lambda row: f"Its L2 norm is {sizes[row]:.3g} times the median.",
        {"size": sizes},
    )
