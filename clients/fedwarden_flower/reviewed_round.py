"""Handing a reviewed round to the inner strategy, and taking its model back.

Flower's strategies know nothing of clipping or of a tensor's role. They would turn an integer
counter into a float, which the next review would score, and an infinite mask into NaN.
"""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fedwarden import InputError, Reason, Update, aggregate
from fedwarden.guards.adapter import RoundDecision, restricted, with_fraction_allowed
from fedwarden.layout import Layout
from fedwarden.numerics.jobs import working_dtype
from fedwarden.numerics.rounding import round_like
from fedwarden.review.aggregation import checked_correction
from fedwarden.tensors import Array, Arrays, as_arrays
from fedwarden.updates import conform, first_of_each, shape_fault
from fedwarden_flower.npy import read_arrays
from fedwarden_flower.wrappers import CentralDP

_log = logging.getLogger("flwr")


def read_update(client_id: str, blobs: Iterable[tuple[str, bytes]], count: int) -> Update:
    """A client's update, or its fault."""
    try:
        return Update(client_id, read_arrays(blobs), count)
    except InputError as error:
        return Update(client_id, {}, fault=Reason("unreadable", str(error)))


class ReviewedRound:
    """Prepares a round's accepted updates for the inner strategy, and checks its result."""

    def __init__(
        self,
        base: Arrays,
        updates: Sequence[Update],
        decision: RoundDecision,
        dp: CentralDP | None = None,
    ) -> None:
        if dp:
            dp.check_ruling(decision.ruling)
        self._base, self._ruling, self._verdicts = base, decision.ruling, decision.merged
        self._layout, self._dp = Layout.of(base, decision.ruling.buffers), dp
        self._correction = checked_correction(decision.ruling, base, self._layout)
        sent = first_of_each(updates)
        self._sent = {
            name: conform(with_fraction_allowed(sent[name]), base) for name in self._verdicts
        }
        # The weights replace num_examples, so they are scaled to add up to n times its median.
        counts = sorted(math.ceil(update.num_examples) for update in self._sent.values())
        self._total = len(counts) * counts[(len(counts) - 1) // 2]
        self._not_averaged = self._merge_locally(self._layout.not_averaged)

    def weight(self, client_id: str) -> float:
        """What the inner strategy takes for the client's number of examples."""
        return float(self._verdicts[client_id].weight * self._total)

    def prepared(self, client_id: str) -> dict[str, Array]:
        """w + scale · (wᵢ − w) + correction, in the global model's order, in at least float32.

        Means, medians and Krum pass a common shift through. Added here rather than to the result,
        it also goes through a server optimiser and a privacy clip with the updates that it repairs.
        """
        verdict, weights = self._verdicts[client_id], self._sent[client_id].weights
        # Flower scales arrays in place, which it cannot do to integers.
        arrays = {
            name: array.astype(np.result_type(array, np.float32), copy=False)
            for name, array in self._not_averaged.items()
        }
        for names, scale in (
            (self._layout.parameters, verdict.scale),
            (self._layout.buffers, verdict.buffer_scale),
        ):
            for name in names:
                origin = self._base[name]
                values = weights[name].astype(working_dtype(origin), copy=False)
                arrays[name] = values if scale == 1 else origin + scale * (values - origin)
        for name, shift in self._correction.items():
            arrays[name] = arrays[name] + shift
        ordered = {name: np.asarray(arrays[name]) for name in self._base}
        return self._dp.with_nonzero_norm(ordered, self._base) if self._dp else ordered

    def finish(self, merged: Arrays | None) -> dict[str, Array] | None:
        """The inner strategy's model, with the global model's dtypes and no negative variance.

        None if the previous model must stay.
        """
        if merged is None:
            _log.warning("fedwarden: the inner strategy made no model of the accepted updates.")
            return None
        merged = as_arrays(merged)
        if fault := shape_fault({name: one.shape for name, one in merged.items()}, self._base):
            raise InputError(f"The inner strategy returned another model. {fault.message}")
        if self._dp:
            merged |= self._with_more_noise(merged, self._dp)
        # A server optimiser never forgets the infinity from which an observer started.
        merged |= self._merge_locally(_not_finite(merged, self._layout.buffers))
        for name in self._layout.variances:
            merged[name] = np.asarray(np.maximum(merged[name], 0))
        merged |= self._not_averaged
        number = self._ruling.round
        model = {name: round_like(merged[name], old, number) for name, old in self._base.items()}
        if not_finite := _not_finite(model, self._layout.floats):
            _log.error(
                "fedwarden: the inner strategy's %r is not finite, so the last model is kept.",
                not_finite[0],
            )
            return None
        return model

    def _merge_locally(self, names: Sequence[str]) -> dict[str, Array]:
        """These tensors as the review merges them, unless that would bypass the noise."""
        base = {name: self._base[name] for name in names}
        if self._dp:
            return base
        parts = [
            replace(one, weights={name: one.weights[name] for name in names})
            for one in self._sent.values()
        ]
        return aggregate(base, parts, restricted(self._ruling, names))

    def _with_more_noise(self, model: Arrays, dp: CentralDP) -> dict[str, Array]:
        deviation = dp.missing_noise(max(one.weight for one in self._verdicts.values()))
        random = np.random.default_rng()
        return {
            name: np.asarray(random.normal(model[name], deviation)) for name in self._layout.floats
        }


def _not_finite(arrays: Arrays, names: Sequence[str]) -> list[str]:
    return [name for name in names if not np.isfinite(arrays[name]).all()]
