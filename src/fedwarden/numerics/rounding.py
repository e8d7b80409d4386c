"""Stochastic rounding, so that a model in half precision loses no step on average.

A round's step is often smaller than half the gap between two bfloat16 values, and the nearest
value is then the old one. A guard holds no model between rounds to which it could add the rest.
"""

import numpy as np
import xxhash

from fedwarden.tensors import FLOAT_DTYPES, Array


def round_like(exact: Array, origin: Array, round_number: int) -> Array:
    """`exact` in the dtype of `origin`, the tensor from which that round started.

    In half precision, each value becomes one of its two neighbours, with the chances that make
    its expectation exact. The same arguments give the same result.
    """
    nearest = exact.astype(origin.dtype, copy=False)
    if origin.dtype not in FLOAT_DTYPES or origin.itemsize >= 4 or nearest is exact:
        return nearest
    seed = xxhash.xxh3_64_intdigest(np.ravel(origin).view(np.uint8).data, round_number)
    draws = np.random.default_rng(seed).random(exact.shape, np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        error = exact - nearest.astype(exact.dtype)
        other = np.nextafter(nearest, np.copysign(np.inf, error).astype(origin.dtype))
        gap = other.astype(exact.dtype) - nearest.astype(exact.dtype)
        return np.where(draws < error / gap, other, nearest)
