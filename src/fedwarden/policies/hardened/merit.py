"""What the clean set says of each update: its gain, and how far that can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.numerics.geometry import ratio
from fedwarden.policies.hardened import limits
from fedwarden.policies.hardened.notes import recall_each
from fedwarden.policies.hardened.peers import Peers, Typical
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array

if TYPE_CHECKING:
    from fedwarden.tasks.validation_gain import ValidationGains

_LARGEST_GAIN = 1e150
"""Its square must not overflow either, as it can for a diverged model in double precision."""


@dataclass(frozen=True)
class Gain:
    """The first-order fall in a clean sample's loss, for each update."""

    mean: Array
    spread: Array
    """Its standard deviation over the samples: how strongly the update moves the answers."""
    t: Array
    """The mean over its standard error."""

    @classmethod
    def of(cls, by_group: Array, samples: int) -> "Gain":
        """A sample's variance is that between the strata plus that within them."""
        first, second = by_group[:, ::2], by_group[:, 1::2]
        strata, size = (first + second) / 2, samples / by_group.shape[1]
        within = size * np.square(first - second).mean(axis=1) / 2
        between = strata.var(axis=1, ddof=min(1, strata.shape[1] - 1))
        mean, spread = strata.mean(axis=1), np.sqrt(between + within * (1 - 1 / (2 * size)))
        return cls(mean, spread, ratio(mean * np.sqrt(samples), spread))


@dataclass(frozen=True)
class Merit:
    """Each array has one entry an update."""

    now: Gain
    lately: Gain
    """Of each client's gains summed over its recent rounds, group by group. The clean set's own
    noise then counts once, however many rounds it is used for."""
    effect: Typical
    potency: Array
    """The spread for the update's length, over the typical one."""
    broken: Array
    """Whether the gains overflowed."""
    by_class: Array
    degrees: int
    """Of freedom, in a t statistic."""
    notes: dict[str, Array]
    """What to remember."""

    @classmethod
    def of(
        cls, gains: "ValidationGains", lengths: Array, peers: Peers, memories: Sequence[Memory]
    ) -> "Merit":
        broken = np.asarray(~(np.abs(gains.by_group) < _LARGEST_GAIN).all(axis=1))
        by_group = np.where(broken[:, None], 0, gains.by_group)
        now = Gain.of(by_group, gains.samples)
        effect, potency = peers.typical("effects", now.spread), ratio(now.spread, lengths)
        unit = np.maximum(effect.now, now.spread / limits.GAIN_BOUND)[:, None]
        earlier = recall_each(memories, "group_gains", by_group.shape[1])
        sums = limits.GAIN_FADING * earlier + (1 - limits.GAIN_FADING) * ratio(by_group, unit)
        return cls(
            now=now,
            lately=Gain.of(sums, gains.samples),
            effect=effect,
            potency=ratio(potency, peers.middle(potency), default=1),
            broken=broken,
            by_class=np.nan_to_num(gains.by_class),
            degrees=by_group.shape[1] - 1,
            notes={"group_gains": sums},
        )
