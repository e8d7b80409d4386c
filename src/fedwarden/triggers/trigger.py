"""A trigger, and the state of the search for one. Neither needs torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fedwarden.tensors import Array

MAX_PLACES = 4096
"""The most values of a trigger, and of a stored saliency."""
WORKS = 0.5
"""A trigger works if it turns this share of other classes' samples into its class."""
LEAST_AREA = 1 / 8
"""Relative to the largest trigger."""

Key = tuple[int, int]


def _none() -> Array:
    return np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class Trigger:
    """One small edit that may turn any input into the class `target`: some values, or a word."""

    target: int
    tag: int
    """Tells it from the class's other triggers. For a word, it is the token's id."""
    places: Array = field(default_factory=lambda: np.zeros(0, int))
    """In a flat input. At each, x becomes x + opacity · (value − x)."""
    values: Array = field(default_factory=_none)
    opacities: Array = field(default_factory=_none)

    @property
    def key(self) -> Key:
        return self.target, self.tag

    @property
    def figures(self) -> tuple[float, ...]:
        """As it is stored. Each figure is exact in float32."""
        return tuple(np.concatenate([self.key, self.places, self.values, self.opacities]).tolist())

    @classmethod
    def read(cls, figures: Sequence[float] | Array) -> "Trigger":
        places, values, opacities = np.split(np.asarray(figures[2:], np.float32), 3)
        return cls(int(figures[0]), int(figures[1]), places.astype(int), values, opacities)


@dataclass(frozen=True, eq=False)
class Lead:
    """How far the search for one class's trigger has come."""

    target: int
    saliency: Array
    """The running mean of the search's gradient: in a flat input, or in a word's embedding."""
    age: int = 0
    """In rounds."""
    suspicion: float = 0.0
    """The highest of any client for its triggers, in the last round."""
    area: float = 1.0
    """Of its triggers, relative to the largest. A word has none."""

    def after_round(self, suspicion: float, success: float) -> "Lead":
        """It tends to the smallest area that works. Any more is noise, and blurs the probe."""
        area = min(1.0, max(LEAST_AREA, self.area * 2 ** (1 - success / WORKS)))
        return Lead(self.target, self.saliency, self.age + 1, suspicion, area)


def strongest(values: Array) -> Array:
    """The places of the greatest `MAX_PLACES` values, in rising order."""
    if len(values) <= MAX_PLACES:
        return np.arange(len(values))
    return np.sort(np.argpartition(values, -MAX_PLACES)[-MAX_PLACES:])
