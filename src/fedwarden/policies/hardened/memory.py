"""What the policy remembers: named lists of little-endian float32 numbers."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from fedwarden.stores.records import Memory
from fedwarden.tensors import Array

_FLOAT = np.dtype("<f4")
_LARGEST = float(np.finfo(_FLOAT).max)


def recall(memory: Memory, name: str, size: int | None = None) -> Array:
    """The stored numbers. With `size`, zeros stand in for a missing or outdated list."""
    values = np.frombuffer(memory.get(name, b""), _FLOAT).astype(float)
    return values if size in (None, len(values)) else np.zeros(size or 0)


def recall_each(memories: Sequence[Memory], name: str, size: int) -> Array:
    """A row for each client."""
    return np.array([recall(memory, name, size) for memory in memories])


def stored(figures: Mapping[str, ArrayLike]) -> dict[str, bytes]:
    return {name: _rounded(values).tobytes() for name, values in figures.items()}


def stored_each(figures: Mapping[str, Array]) -> list[dict[str, bytes]]:
    """A memory for each client, from figures that have a row for each."""
    rows = zip(*map(_rounded, figures.values()), strict=True)
    return [{name: one.tobytes() for name, one in zip(figures, row, strict=True)} for row in rows]


def as_stored(values: Array) -> Array:
    """Rounded as in memory, so that what did not change differs from it by exactly zero."""
    return _rounded(values).astype(float)


def _rounded(values: ArrayLike) -> Array:
    finite = np.minimum(np.maximum(values, -_LARGEST, dtype=float), _LARGEST)
    return np.where(np.isnan(finite), 0, finite).astype(_FLOAT)
