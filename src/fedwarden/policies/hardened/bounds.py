"""How far one update can move the model, whether or not any signal notices it.

Norms are clipped (Sun et al., 2019), and claimed counts are truncated (Portnoy et al., 2022), each
at a multiple of the median. No bound depends on how an update does on the clean set.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedwarden.measure.meter import Norms
from fedwarden.numerics.geometry import clipping, ratio
from fedwarden.policies.hardened.history import History
from fedwarden.policies.hardened.medians import GROWTH, Peers
from fedwarden.tensors import Array
from fedwarden.verdicts import Reason

TENSOR_BOUND = 3.0
"""Times `clip`, the bound on one tensor, or the allowance could be spent where it hurts most."""
TENSOR_FLOOR = 0.1
"""The share of the whole allowance that any tensor may use, however seldom others touch it."""
ERRATIC = 0.5
"""How far a self-similarity may fall short of the median."""
_WHOLE = "the whole change"


@dataclass(frozen=True)
class Limit:
    """A bound on one L2 norm of each update."""

    what: str
    norms: Array
    most: float
    basis: str
    """How the bound follows from the other updates."""
    exempt: Array | bool = False

    @cached_property
    def scales(self) -> Array:
        return np.where(self.exempt, 1.0, clipping(self.norms, self.most))

    def explain(self, row: int) -> str:
        norm = f"The L2 norm of {self.what} is {self.norms[row]:.3g}"
        return f"{norm}, and its limit is {self.most:.3g}: {self.basis}."


@dataclass(frozen=True)
class Clipping:
    """The limits on an update's parameters, or on its buffers. The tightest one applies."""

    limits: tuple[Limit, ...]

    @cached_property
    def scales(self) -> Array:
        return np.asarray(np.min([one.scales for one in self.limits], axis=0))

    def explain(self, row: int) -> str:
        return min(self.limits, key=lambda one: one.scales[row]).explain(row)


def clipping_scales(norms: Norms, median: float, peers: Peers, clip: float) -> Clipping:
    """The factors that bring each update, and each of its tensors, within the bounds."""
    basis = f"{clip:g} times the median"
    if median < peers.median(norms.total):
        basis = f"{clip * GROWTH:g} times the median of earlier rounds, which was much lower"
    limits = [Limit(_WHOLE, norms.total, clip * median, basis)]
    for name, each in norms.by_tensor.items():
        if usual := peers.median(each):
            most, basis = max(
                (TENSOR_BOUND * usual, f"{clip * TENSOR_BOUND:g} times that tensor's median"),
                (TENSOR_FLOOR * median, f"{TENSOR_FLOOR:.0%} of the limit on {_WHOLE}"),
            )
            limits.append(Limit(f"its change to {name!r}", each, clip * most, basis))
    return Clipping(tuple(limits))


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

    parameters: Clipping
    buffers: Clipping
    counts: Array
    tight: bool = False

    @property
    def scales(self) -> Array:
        return self.parameters.scales

    @property
    def buffer_scales(self) -> Array:
        return self.buffers.scales

    def tightened(self, norms: Array, norm: float, count: float, exempt: Array) -> "Bounds":
        """Nobody exceeds the median norm or count, and asking for a times as much leaves 1/a."""
        asked = np.maximum(1, ratio(self.counts * norms, count * norm))
        limit = Limit(_WHOLE, norms, norm, "the median, during a takeover alarm", exempt)
        return replace(
            self,
            parameters=Clipping((*self.parameters.limits, limit)),
            counts=np.where(exempt, self.counts, np.minimum(self.counts, count) / asked),
            tight=True,
        )

    def reasons(self, row: int, claimed: float) -> Iterator[Reason]:
        for part, clipped in (("parameters", self.parameters), ("buffers", self.buffers)):
            if (scale := clipped.scales[row]) < 1:
                message = f"The change of its {part} was scaled by {scale:.2g}."
                yield Reason("clipped", f"{message} {clipped.explain(row)}")
        if (capped := self.counts[row]) < claimed:
            why = " The bounds are tight during a takeover alarm." * self.tight
            message = f"It claims {_count(claimed)} examples, which count as {_count(capped)}."
            yield Reason("count_capped", message + why)


def _count(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
