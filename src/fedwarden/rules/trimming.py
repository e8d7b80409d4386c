"""The coordinate-wise median and trimmed mean (Yin et al., 2018)."""

from dataclasses import dataclass
from functools import partial

from fedwarden.config.options import check_range
from fedwarden.rules.base import AcceptedUpdates, Reducer, Rule
from fedwarden.rules.selection import middle_sum
from fedwarden.tensors import Array


def trimmed_mean(block: Array, cut: int) -> Array:
    """Each column's mean without its `cut` lowest and `cut` highest values. Overwrites `block`."""
    return middle_sum(block, cut) / (len(block) - 2 * cut)


@dataclass(frozen=True)
class Median(Rule):
    """Each coordinate's middle value, or the mean of the middle two."""

    def reducer(self, accepted: AcceptedUpdates) -> Reducer:
        return partial(trimmed_mean, cut=(len(accepted) - 1) // 2)


@dataclass(frozen=True)
class TrimmedMean(Rule):
    """Each coordinate's mean without its extremes."""

    fraction: float = 0.2
    """The share cut from each end, rounded down to whole updates."""

    def __post_init__(self) -> None:
        check_range("fraction", self.fraction, 0, 0.5)

    def reducer(self, accepted: AcceptedUpdates) -> Reducer:
        cut = min(int(self.fraction * len(accepted)), (len(accepted) - 1) // 2)
        return partial(trimmed_mean, cut=cut)
