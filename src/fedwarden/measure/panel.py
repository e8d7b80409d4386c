"""The voters with which every update is compared, so that the work grows with n and not n²."""

from collections.abc import Iterable

import numpy as np

from fedwarden.numerics.geometry import ratio
from fedwarden.numerics.jobs import BAND
from fedwarden.numerics.measurable import Measurable
from fedwarden.tensors import Array

PANEL = 64
"""A third of the voters are half of this many in under one round of 200."""
_ROUNDING = 1e-5
"""A cosine this near to 1 is that of an exact copy."""


def panel_of(voters: Array, key: bytes, round_number: int) -> Array:
    """The rows of all the voters, or in a round of more than `BAND` updates a secret draw."""
    rows = np.flatnonzero(voters)
    if len(voters) <= BAND:
        return rows
    draws = np.random.PCG64([round_number, int.from_bytes(key)]).random_raw(len(rows))
    return np.sort(rows[np.argsort(draws)[:PANEL]])


def nearest_gap(deltas: Measurable, voters: Array, panel: Array) -> float:
    """The median, over the panel, of 1 − the cosine with the nearest other voter."""
    gaps = 1 - cosines(deltas, range(len(deltas)), panel)
    # An exact copy is no neighbour, or a round of copies would set the yardstick.
    gaps = np.where(gaps > _ROUNDING, gaps, np.inf)
    if not np.isfinite(gaps).any():
        return 0
    return float(np.sort(gaps[voters].min(axis=0))[(len(panel) - 1) // 2])


def cosines(deltas: Measurable, rows: Iterable[int], others: Iterable[int]) -> Array:
    """Of some updates with some, from all their values. The cosine with a zero vector is 0."""
    rows, others, lengths = list(rows), list(others), deltas.norms(deltas.layout.parameters)
    return ratio(deltas.products(rows, others), np.outer(lengths[rows], lengths[others]))
