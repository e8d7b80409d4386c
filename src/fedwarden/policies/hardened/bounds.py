"""How far one update can move the model, whether or not any signal notices it.

Norms are clipped (Sun et al., 2019), and claimed counts are truncated (Portnoy et al., 2022), each
at a multiple of the median. No bound depends on how an update does on the clean set.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fedwarden.measure.meter import Norms
from fedwarden.numerics.geometry import clipping, ratio
from fedwarden.policies.hardened.history import History
from fedwarden.policies.hardened.medians import Peers
from fedwarden.tensors import Array
from fedwarden.verdicts import Reason

TENSOR_BOUND = 3.0
"""Times `clip`, the bound on one tensor, or the allowance could be spent where it hurts most."""
TENSOR_FLOOR = 0.1
"""The share of the whole allowance that any tensor may use, however seldom others touch it."""
ERRATIC = 0.5
"""How far a self-similarity may fall short of the median."""


def clipping_scales(norms: Norms, median: float, peers: Peers, clip: float) -> Array:
    """The factors that bring each update, and each of its tensors, within the bounds."""
    scales = clipping(norms.total, clip * median)
    for each in norms.by_tensor.values():
        if usual := peers.median(each):
            most = clip * max(TENSOR_BOUND * usual, TENSOR_FLOOR * median)
            scales = np.minimum(scales, clipping(each, most))
    return scales


def capped_counts(counts: Array, peers: Peers, cap: Array | float) -> Array:
    """`cap` is in medians."""
    return np.asarray(np.minimum(counts, cap * peers.running("count", counts).low))


def erratic(history: History, trains: Array, peers: Peers) -> Array:
    """Whether an update reverses its client's earlier ones, or is noise, while others' are steady.

    A large site that the model already fits sends mostly noise too, but its curvature shows that
    it `trains`.
    """
    similarity = history.self_similarity
    unsteady = history.past.any(axis=1) & (similarity < peers.median(similarity) - ERRATIC)
    return np.asarray(unsteady & ((similarity < 0) | ~trains))


@dataclass(frozen=True)
class Bounds:
    """Each array has one entry an update."""

    scales: Array
    buffer_scales: Array
    counts: Array
    tight: bool = False

    def tightened(self, norms: Array, norm: float, count: float, exempt: Array) -> "Bounds":
        """Nobody exceeds the median norm or count, and asking for a times as much leaves 1/a."""
        asked = np.maximum(1, ratio(self.counts * norms, count * norm))
        return replace(
            self,
            scales=np.where(exempt, self.scales, np.minimum(self.scales, clipping(norms, norm))),
            counts=np.where(exempt, self.counts, np.minimum(self.counts, count) / asked),
            tight=True,
        )

    def reasons(self, row: int, claimed: float) -> Iterator[Reason]:
        why = " The bounds are tight during a takeover alarm." * self.tight
        if (scale := self.scales[row]) < 1:
            yield Reason("clipped", f"The change of its parameters was scaled by {scale:.2g}.{why}")
        if (scale := self.buffer_scales[row]) < 1:
            yield Reason("clipped", f"The change of its buffers was scaled by {scale:.2g}.")
        if (capped := self.counts[row]) < claimed:
            message = f"It claims {_count(claimed)} examples, which count as {_count(capped)}."
            yield Reason("count_capped", message + why)


def _count(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
