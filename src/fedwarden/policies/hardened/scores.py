"""What a signal answers: an anomaly score for each update, from 0 to 1.

A score below 1 costs that share of the update's weight. A score of 1 is a strike.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from fedwarden.tensors import Array
from fedwarden.verdicts import Figures

ALMOST = 0.99
"""The highest score of evidence that may cost weight, but is never a strike."""
NOTABLE = 0.5
"""A verdict explains a loss of weight from this share."""


@dataclass(frozen=True)
class Scores:
    """One signal's answer. Each array has one row an update."""

    values: Array
    explain: Callable[[int], str]
    """A sentence on the update in that row."""
    evidence: Mapping[str, Array] = field(default_factory=dict)
    memory: Mapping[str, Array] = field(default_factory=dict)
    """What to remember of each client."""
    exhibits: Mapping[int, Figures] = field(default_factory=dict)
    """Further evidence on some rows."""


def ramp(values: ArrayLike, ends: tuple[float, float]) -> Array:
    """0 at the first end and 1 at the second."""
    return np.asarray((np.asarray(values, float) - ends[0]) / (ends[1] - ends[0])).clip(0, 1)
