"""Each update beside the same client's earlier ones, from their sketches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.measure.meter import Geometry
from fedwarden.numerics.geometry import ratio
from fedwarden.policies.hardened.memory import as_stored, recall_each
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array

FADING = 0.85
"""What a client's averages keep at each of its rounds, so that they span about seven."""
ANCHOR_FADING = 0.6
"""The same for the mean of its updates, which must follow the model more closely."""


@dataclass(frozen=True)
class History:
    """Each array has one row an update."""

    updates: Array
    past: Array
    """The mean of its client's recent updates, or zero."""
    move: Array
    """The global model now, less the mean of the models on which those were trained."""
    memory: dict[str, Array]
    """What to remember."""

    @classmethod
    def of(cls, geometry: Geometry, memories: Sequence[Memory]) -> "History":
        updates, model = as_stored(geometry.sketches), as_stored(geometry.model_sketch)
        past = recall_each(memories, "anchor", len(model))
        known = np.array([["anchor" in memory] for memory in memories])
        move = (model - recall_each(memories, "anchor_model", len(model))) * known
        memory = {
            "anchor": updates + ANCHOR_FADING * (past - updates) * known,
            "anchor_model": model - ANCHOR_FADING * move,
        }
        return cls(updates, past, move, memory)

    @property
    def self_similarity(self) -> Array:
        """The cosine of each update with its client's recent ones, or 0."""
        return row_cosines(self.past, self.updates)

    @property
    def progress(self) -> Array:
        """The cosine of the model's move with a client's updates at both of its ends.

        By the trapezoid rule, it has the sign of the fall in that client's own loss.
        """
        return row_cosines(self.past + self.updates, self.move)


def row_cosines(left: Array, right: Array) -> Array:
    norms = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
    return ratio((left * right).sum(axis=1), norms)
