"""How far one update can move the model, whether or not anything is detected."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedwarden.numerics.geometry import clipping, ratio, shares
from fedwarden.policies.hardened import limits
from fedwarden.policies.hardened.facts import Facts
from fedwarden.tensors import Array


@dataclass(frozen=True)
class Bounds:
    """Each field has one entry an update."""

    scales: Array
    buffer_scales: Array
    counts: Array
    kept: Array
    """A further factor on the weight."""

    @classmethod
    def of(cls, facts: Facts, clip: float, count_cap: float, *, reach: bool) -> "Bounds":
        """With `reach`, the effect on the clean set's answers is bounded like the length."""
        layout = facts.round.deltas.layout
        scales = _scales(facts, layout.parameters, facts.length.low, clip)
        if facts.relabelling:
            first = clipping(facts.lengths, limits.ALERT_CLIP * facts.length.low * facts.training)
            scales = np.where(facts.relabelling.new, np.minimum(scales, first), scales)
        if reach and facts.merit and (effect := facts.merit.effect.low):
            most = limits.EFFECT_BOUND * clip * effect
            scales = np.minimum(scales, clipping(facts.merit.now.spread, most))
        return cls(
            scales=scales,
            buffer_scales=_scales(facts, layout.buffers, facts.buffer_length.low, clip),
            counts=np.minimum(facts.round.counts, count_cap * facts.count.low),
            kept=np.ones(len(scales)),
        )

    def wary(self, facts: Facts, credit: Array) -> "Bounds":
        """Influence beyond a typical client's must be earned, or asking for it costs weight."""
        asked = np.maximum(1, facts.sizes) * ratio(facts.round.counts, facts.count.low)
        return replace(
            self, kept=np.maximum(1, asked) ** -np.interp(credit, (0, 1), limits.FORFEIT)
        )

    def coefficients(self, trust: Array) -> Array:
        """Each update's part in the merge of the parameters."""
        return shares(self.counts * self.kept * trust) * self.scales


def _scales(facts: Facts, names: Sequence[str], typical: float, clip: float) -> Array:
    deltas = facts.round.deltas
    scales = clipping(deltas.norms(names), clip * typical)
    for name in names:
        lengths = deltas.norms([name])
        if usual := facts.peers.median(lengths):
            most = clip * max(limits.TENSOR_BOUND * usual, limits.TENSOR_FLOOR * typical)
            scales = np.minimum(scales, clipping(lengths, most))
    return scales
