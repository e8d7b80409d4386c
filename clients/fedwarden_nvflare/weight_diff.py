"""Between FLARE's DIFF parameters and the whole weights that a review takes."""

from functools import cached_property
from typing import Any

import numpy as np

from fedwarden.numerics.jobs import working_dtype
from fedwarden.tensors import FLOAT_DTYPES, Array, Arrays, Weights, as_array, as_arrays, like


class Origin:
    """The model from which a round's steps are measured, made ready once for all the sites."""

    def __init__(self, base: Arrays) -> None:
        self.base = base

    @cached_property
    def _wide(self) -> dict[str, Array]:
        return {name: _wide(array) for name, array in self.base.items()}

    @cached_property
    def _infinite(self) -> dict[str, Array]:
        masks = ((name, np.isinf(array)) for name, array in self._wide.items())
        return {name: mask for name, mask in masks if mask.any()}

    def plus(self, difference: Arrays) -> dict[str, Array]:
        """w + u, for tensors whose form has been checked, so that nothing is broadcast."""
        with np.errstate(all="ignore"):
            whole = {k: np.asarray(self._wide[k] + _wide(u)) for k, u in difference.items()}
        for name in self._infinite.keys() & whole.keys():  # No difference leads away from those.
            np.copyto(whole[name], self._wide[name], where=self._infinite[name])
        return whole

    def rebased(self, weights: Arrays, start: Arrays) -> dict[str, Array]:
        """The same step from this model, for a site that was sent the tensors of `start`."""
        moved = dict(weights)
        for name in start.keys() & weights.keys():
            if (old := self.base[name]).dtype in FLOAT_DTYPES:
                with np.errstate(all="ignore"):
                    shifted = _wide(weights[name]) - _wide(start[name]) + self._wide[name]
                moved[name] = np.where(start[name] == old, weights[name], shifted)
        return moved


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
