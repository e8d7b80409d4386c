"""What each update does to the clean set's loss, as inner products with the probe directions."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.tensors import Array, Arrays

if TYPE_CHECKING:
    from fedwarden.tasks.group_gradients import GroupGradients

_BUCKETS = 65_521
"""A prime, so that the rows of a matrix do not fall on each other."""


@dataclass(frozen=True)
class Gains:
    """Of n updates along 2S directions. Directions 2k and 2k + 1 are the halves of stratum k."""

    products: Array
    """n x 2S: how far each update lowers each half's mean loss, to first order."""
    gram: Array
    """2S x 2S inner products of the directions. They are estimates above 65,521 parameters."""
    sizes: Array
    """The samples in each half."""
    groups: Array
    """Each stratum's group: a class, a range of the target, or the whole clean set."""
    names: Sequence[str] = ()
    """For sentences, if each group is one class."""

    @classmethod
    def of(cls, probes: "GroupGradients", products: Array) -> "Gains":
        grouping = probes.grouping
        directions = np.array(list(map(_count_sketch, probes.directions)), np.float64)
        if probes.names and not directions.any():
            warnings.warn(
                "The clean set's loss has no gradient in the tensors that the clients train, so no "
                "harm can be found. Check that the model does not detach them in evaluation mode.",
                stacklevel=2,
            )
        sizes, gram = np.array(list(map(len, grouping.halves))), directions @ directions.T
        return cls(products, gram, sizes, grouping.groups, grouping.names)


def _count_sketch(direction: Arrays) -> Array:
    """A vector that keeps inner products: stretches of the direction, added with random signs."""
    size = sum(map(len, direction.values()))
    padding = np.zeros(-size % _BUCKETS if size > _BUCKETS else 0, np.float32)
    values = np.concatenate([*direction.values(), padding])
    if size <= _BUCKETS:
        return values
    stretches = values.reshape(-1, _BUCKETS)
    signs = (np.random.PCG64(0).random_raw(len(stretches)) & 1).astype(values.dtype) * 2 - 1
    return np.asarray(signs @ stretches)
