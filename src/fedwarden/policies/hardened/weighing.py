"""What has been decided of a round's updates, and each one's finding."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedwarden.policies.base import Finding
from fedwarden.policies.hardened import remarks
from fedwarden.policies.hardened.bounds import Bounds
from fedwarden.policies.hardened.facts import Facts
from fedwarden.policies.hardened.signals import Doubts
from fedwarden.tensors import Array
from fedwarden.verdicts import Reason


@dataclass(frozen=True)
class Weighing:
    """Each array has one entry an update."""

    facts: Facts
    doubts: Mapping[str, Doubts]
    doubt: Array
    """The greatest of them."""
    trust: Array
    sharers: Array
    """How many copies share its weight."""
    bounds: Bounds
    alert: float

    @property
    def rejected(self) -> Array:
        return self.doubt >= 1

    @property
    def shares(self) -> Array:
        """Its part in the merge of the parameters."""
        return self.bounds.coefficients(self.trust / self.sharers * self.facts.round.active)

    def finding(self, row: int) -> Finding:
        bounds = self.bounds
        shown = {key: tuple(np.ravel(one[row]).tolist()) for key, one in self._evidence.items()}
        for each in self.doubts.values() if not self.facts.vouched[row] else ():
            shown |= each.exhibits(row)
        weight = bounds.counts[row] * bounds.kept[row] * self.trust[row] / self.sharers[row]
        return Finding(
            weight=float(weight),
            reasons=self._reasons(row),
            scale=float(bounds.scales[row]),
            buffer_scale=float(bounds.buffer_scales[row]),
            evidence=shown,
        )

    @cached_property
    def _evidence(self) -> dict[str, Array]:
        figures = {key: one for each in self.doubts.values() for key, one in each.figures.items()}
        return self.facts.evidence | figures | {"doubt": self.doubt}

    def _reasons(self, row: int) -> tuple[Reason, ...]:
        doubts, round_ = self.doubts, self.facts.round
        if self.doubt[row] >= 1 or not round_.active[row]:
            return tuple(Reason(c, d.explain(row)) for c, d in doubts.items() if d.values[row] >= 1)
        harm = doubts["harmful"].values[row] if "harmful" in doubts else 0
        return (
            *remarks.weighing(row, self.trust[row], doubts, self.sharers[row]),
            *remarks.bounding(row, self.facts, self.bounds, self.alert > 1),
            *remarks.coverage(self.facts, row, harm, self.facts.vouched[row]),
        )
