"""The voters with which every update is compared, so that the work grows with n and not n²."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedwarden.numerics.deltas import BAND, Deltas
from fedwarden.numerics.geometry import ratio
from fedwarden.policies.hardened import limits
from fedwarden.tensors import Array


@dataclass(frozen=True)
class Panel:
    """All the voters, or in a round of more than `BAND` updates a secret draw of them."""

    rows: Array
    cosines: Array
    """n x k: of each update with each of them."""

    @classmethod
    def of(cls, deltas: Deltas, voters: Array, key: bytes, round_number: int) -> "Panel":
        rows = np.flatnonzero(voters)
        if len(deltas) > BAND:
            draws = np.random.PCG64([round_number, int.from_bytes(key)]).random_raw(len(rows))
            rows = np.sort(rows[np.argsort(draws)[: limits.PANEL]])
        return cls(rows, cosines(deltas, range(len(deltas)), rows))


def cosines(deltas: Deltas, rows: Iterable[int], others: Iterable[int]) -> Array:
    """Of some updates with some, from all their values. The cosine with a zero vector is 0."""
    rows, others, lengths = list(rows), list(others), deltas.norms(deltas.layout.parameters)
    return ratio(deltas.products(rows, others), np.outer(lengths[rows], lengths[others]))
