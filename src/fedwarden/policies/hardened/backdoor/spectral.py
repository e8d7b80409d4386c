"""Whether an update has learnt one pattern that clean images lack.

A dense layer's update is a sum of (error) x (input). Outside the clean inputs' main directions,
honest samples differ from each other and add up like noise. A trigger is the same on each, and adds
up to one large singular value, even where a client learns it in its first few steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.numerics.geometry import ratio
from fedwarden.policies.hardened.backdoor import limits
from fedwarden.policies.hardened.medians import Peers
from fedwarden.policies.hardened.memory import recall_each
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array


@dataclass(frozen=True)
class SpectralSignature:
    """Each array has one entry an update."""

    now: Array
    """How far its leading pattern stands out, over how far the median update's does."""
    lately: Array
    memory: dict[str, Array]
    """What to remember."""

    @classmethod
    def of(
        cls,
        prominence: Array,
        classes: int,
        counts: Array,
        peers: Peers,
        memories: Sequence[Memory],
    ) -> "SpectralSignature":
        size, *shapes = (ratio(one, -peers.median(-one)) for one in prominence)
        now = np.min([size / limits.IMPRINT_SIZE, *shapes], axis=0)
        now /= max(1, limits.FEW_CLASSES / classes) ** limits.IMPRINT_EASING
        now *= (counts / (limits.FEW_EXAMPLES * peers.median(counts))).clip(0, 1) ** (1 / 3)
        earlier = recall_each(memories, "imprint", 2)
        rounds = limits.PUSH_FADING * earlier[:, 0] + 1
        lately = earlier[:, 1] + (now - earlier[:, 1]) / rounds
        return cls(now, lately, {"imprint": np.column_stack([rounds, lately])})
