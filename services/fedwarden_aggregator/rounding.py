"""Error feedback, so that the global model loses no step to half precision or to `transfer`.

A round's step is often smaller than the gap between two bfloat16 values. So the merge is made in
float32, and what rounding takes from it, the residual, is added to the next round's.
"""

import ml_dtypes
import numpy as np

from fedwarden.layout import Layout
from fedwarden.tensors import Array, Arrays
from fedwarden.wire.differences import Codec
from fedwarden_aggregator.checkpoints import Model

_RESIDUAL = "residual/"


def widened(model: Model) -> Arrays:
    """The model's half-precision parameters, in float32."""
    half = {name: array for name, array in model.arrays.items() if array.itemsize < 4}
    names = Layout.of(half, model.buffers).parameters
    return {name: half[name].astype(np.float32) for name in names}


def rounded(merged: Arrays, base: Arrays, state: Arrays) -> tuple[dict[str, Array], Arrays]:
    """The merge plus the residuals in `state`, in the dtypes of `base`, and the next residuals."""
    model, residuals = dict(merged), {}
    for name, array in merged.items():
        if (dtype := base[name].dtype) != array.dtype:
            most = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
            exact = np.asarray(np.clip(array + state.get(_RESIDUAL + name, 0), -most, most))
            model[name] = exact.astype(dtype)
            if (residual := np.asarray(exact - model[name].astype(exact.dtype))).any():
                residuals[_RESIDUAL + name] = residual
    return model, residuals


def compressed(
    merged: Arrays, base: Model, state: Arrays, transfer: str
) -> tuple[dict[str, Array], Arrays, Arrays]:
    """The same, where the model is exactly what a payload leads to, and then that payload."""
    codec = Codec(transfer, base.arrays, base.buffers)
    due = {name: state[key] for name in codec.spans if (key := _RESIDUAL + name) in state}
    payload, left = codec.encode(merged, due, wide=False)
    return codec.decode(payload), {_RESIDUAL + name: one for name, one in left.items()}, payload
