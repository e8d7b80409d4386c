"""Between FLARE's DIFF parameters and the whole weights that a review takes."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedwarden import Update
from fedwarden.numerics.jobs import working_dtype
from fedwarden.tensors import FLOAT_DTYPES, Array, Arrays, Weights, as_array, as_arrays, like
from fedwarden.updates import conform


def diff_to_weights(difference: Update, base: Arrays) -> Update:
    """The update w + u. Its form is checked first, so that nothing is broadcast."""
    difference = conform(difference, base)
    with np.errstate(all="ignore"):
        # No difference leads away from an infinity.
        whole = {
            name: np.where(np.isinf(base[name]), _wide(base[name]), _wide(base[name]) + _wide(u))
            for name, u in difference.weights.items()
        }
    return replace(difference, weights=whole)


def rebase(update: Update, start: Arrays, base: Arrays) -> Update:
    """The same step from `base`, for a site that was sent `start` in its place."""
    update = conform(update, base)
    with np.errstate(all="ignore"):
        shifted = {
            name: np.where(start[name] == old, new, _wide(new) - _wide(start[name]) + _wide(old))
            for name, new in update.weights.items()
            if (old := base[name]).dtype in FLOAT_DTYPES and not np.array_equal(start[name], old)
        }
    return replace(update, weights={**update.weights, **shifted})


def weights_to_diff(weights: Weights, global_weights: Weights) -> dict[str, Any]:
    """What FLARE must add to the global model to reach `weights`."""
    result = {}
    for name, new in as_arrays(weights).items():
        old = as_array(global_weights[name])
        if old.dtype == bool:  # Adding bools can only set them.
            step = np.asarray(new > old)
        else:  # No difference leads away from an infinity.
            step = np.subtract(new, old, out=np.zeros_like(old), where=np.isfinite(old))
        result[name] = like(step, weights[name])
    return result


def _wide(array: Array) -> Array:
    return array.astype(working_dtype(array), copy=False) if array.dtype in FLOAT_DTYPES else array
