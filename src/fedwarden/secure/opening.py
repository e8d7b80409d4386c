"""The detector's part in the arithmetic: it subtracts its own answer from the aggregator's."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import xxhash

from fedwarden.numerics.geometry import ratio
from fedwarden.numerics.jobs import working_dtype
from fedwarden.secure.packing import Packing
from fedwarden.secure.queries import Measurement, Merge, Query, answer_size, joined
from fedwarden.secure.sealing import Secret
from fedwarden.secure.shares import Mask
from fedwarden.tensors import Array, Arrays

Ask: TypeAlias = Callable[[Query], Callable[[], Array]]
"""Sends a query. The function that it gives waits for the aggregator's answer, flat."""
_TOTAL = 2**23
"""Of a sum's integer coefficients. Checked values are below 2³⁹, so no sum wraps around."""


class Opener:
    """Opens measurements of n updates, each only once."""

    def __init__(self, packing: Packing, secrets: Sequence[Secret], ask: Ask) -> None:
        self.packing, self._ask = packing, ask
        self._masks = [Mask(one.seed) for one in secrets]
        self.units = np.array([one.units for one in secrets], float).reshape(-1, 2).T
        """2 x n: for the parameters and the buffers. It is 0 where an update counts as zero."""
        self._opened: dict[bytes, Array] = {}

    def measure(self, query: Measurement) -> Array:
        """n x the query's size, in the updates' integers."""
        state = xxhash.xxh3_128(query.kind.encode())
        for array in vars(query).values():
            state.update(np.ascontiguousarray(array).data)
        if (name := state.digest()) not in self._opened:
            self._opened[name] = self._open(query).reshape(len(self._masks), query.size)
        return self._opened[name].astype(float)

    def merge(self, coefficients: Mapping[str, Array], base: Arrays) -> dict[str, Array]:
        """Σ cᵢuᵢ in the model's shapes. Each tensor has its own n coefficients."""
        spans, parts = self.packing.spans, zip(self.packing.parts, self.units, strict=True)
        real = np.array([coefficients[name] * units for names, units in parts for name in names])
        steps = real.sum(axis=1) / _TOTAL
        integers = np.ceil(ratio(real, steps[:, None])).astype(np.int64)
        total = self._open(Merge(np.array([0, *(one.stop for one in spans.values())]), integers))
        return {
            name: np.multiply(
                total[span].reshape(base[name].shape),
                step,
                np.empty(base[name].shape, working_dtype(base[name])),
            )
            for (name, span), step in zip(spans.items(), steps, strict=True)
        }

    def _open(self, query: Query) -> Array:
        if not answer_size(query, len(self._masks)):
            return np.zeros(0, np.int64)
        theirs = self._ask(query)
        ours = joined(query.answer(self._masks), answer_size(query, len(self._masks)))
        return np.asarray(np.subtract(theirs(), ours, ours).view(np.int64))
