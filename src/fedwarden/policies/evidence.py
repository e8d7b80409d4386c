"""How a policy describes the figures of its evidence to a reader."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

Interval: TypeAlias = tuple[float, float]
ANY: Interval = (-math.inf, math.inf)


@dataclass(frozen=True)
class EvidenceField:
    """One figure."""

    title: str
    meaning: str = ""
    limit: str = ""
    marks: tuple[float, ...] = ()
    """The limits to draw."""
    decides: Mapping[str, Interval] = field(default_factory=dict)
    """For each reason code, the values at which this figure is a cause of that reason."""
    clipped: bool = False
    """Whether clipping scales it. Times a verdict's `scale`, it is then the limit that applied."""


EvidenceSchema: TypeAlias = Mapping[str, EvidenceField | None]
"""By the evidence's keys, in the order of reading. None hides one that is shown otherwise."""


def above(limit: float) -> Interval:
    """Without the limit itself, so that a score of 0 is never "above 0"."""
    return math.nextafter(limit, math.inf), math.inf


def below(limit: float) -> Interval:
    return -math.inf, limit
