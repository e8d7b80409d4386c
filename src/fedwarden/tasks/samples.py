"""A model's inputs with their targets, checked once and cut into batches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from fedwarden.errors import InputError
from fedwarden.tensors import Array, as_array

Rows: TypeAlias = slice | Array
"""A range of samples, or their numbers."""

_BATCH_VALUES = 1 << 18  # With more, malloc maps fresh pages for each layer of a ResNet.
_OUTPUT_VALUES = 1 << 23  # A language model answers with a vocabulary for each token.
_MIN_BATCH = 16
_MAX_BATCH = 512


@dataclass(frozen=True)
class Samples:
    """Inputs as one array or as the model's keyword arguments, and a target of any shape each."""

    inputs: Array | dict[str, Array]
    targets: Array
    output_size: int = 1
    """How many values the model gives for a sample, which limits a batch."""

    @classmethod
    def of(cls, pair: tuple[Any, Any], what: str) -> "Samples":
        """Check and copy a user's `(inputs, targets)`."""
        try:
            x, y = pair
            if isinstance(x, np.ndarray) and x.dtype.names:  # As a file's named inputs are read.
                x = {name: x[name] for name in x.dtype.names}
            targets, named = as_array(y).copy(), isinstance(x, Mapping)
            columns = {k: as_array(v).copy() for k, v in (x if named else {"x": x}).items()}
        except (TypeError, ValueError) as error:
            raise InputError(f"The {what} must be a pair of inputs and labels: {error}.") from error
        if not targets.ndim or not targets.size:
            raise InputError(f"The {what} needs one label a sample; got shape {targets.shape}.")
        if not np.isfinite(targets).all():
            raise InputError(f"The {what}'s labels hold NaN or an infinity.")
        for column in columns.values():
            if column.shape[:1] != targets.shape[:1]:
                raise InputError(
                    f"The {what} has {len(targets)} labels for inputs of shape {column.shape}."
                )
            if not np.isfinite(column).all():
                raise InputError(f"The {what}'s inputs hold NaN or an infinity.")
        return cls(columns if named else columns["x"], targets)

    def __len__(self) -> int:
        return len(self.targets)

    def column(self, name: str | None) -> Array:
        """The input of that name, or the only one."""
        return self.inputs[str(name)] if isinstance(self.inputs, dict) else self.inputs

    def take(self, rows: Rows) -> "Samples":
        x = self.inputs
        inputs = {k: v[rows] for k, v in x.items()} if isinstance(x, dict) else x[rows]
        return replace(self, inputs=inputs, targets=self.targets[rows])

    def batches(self, share: float = 1) -> Iterator[slice]:
        """Ranges of samples, fewer at a time the larger they are. `share` is of the usual size."""
        columns = self.inputs.values() if isinstance(self.inputs, dict) else [self.inputs]
        # A token or an index stands for an embedding, so it counts as many values.
        size = sum(c[0].size * (64 if c.dtype.kind in "iu" else 1) for c in columns)
        step = int(np.clip(share * _BATCH_VALUES // max(1, size), _MIN_BATCH, _MAX_BATCH))
        step = min(step, max(3, _OUTPUT_VALUES // self.output_size))
        edges = np.linspace(0, len(self), -(-len(self) // step) + 1, dtype=int)
        return (slice(start, stop) for start, stop in pairwise(edges.tolist()))

    def shuffled(self) -> "Samples":
        """In an order that is always the same, and mixes the classes in every batch."""
        return self.take(np.argsort(np.random.PCG64(0).random_raw(len(self))))


def class_labels(targets: Array, what: str) -> Array:
    """One int64 class a sample, from flat labels or a column of them."""
    labels = targets[:, 0] if targets.shape[1:] == (1,) else targets
    hint = "For a task other than classification, name its `loss`."
    if labels.ndim != 1:
        raise InputError(f"The {what} needs one label a sample; got shape {labels.shape}. {hint}")
    if not ((labels >= 0).all() and (labels % 1 == 0).all()):
        raise InputError(f"The {what}'s labels must be whole numbers from 0. {hint}")
    return labels.astype(np.int64)
