"""Tensors as callers hold them (NumPy or torch) and as the library reads them (NumPy)."""

import sys
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from fedwarden.errors import InputError

if TYPE_CHECKING:
    import torch

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = Mapping[str, Array]
Weights: TypeAlias = Mapping[str, Any]
"""Tensor names to NumPy arrays or torch tensors, as in a `state_dict`."""

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT_DTYPES = frozenset({BFLOAT16, *map(np.dtype, ("f2", "f4", "f8"))})
DTYPES = FLOAT_DTYPES | set(map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")))


def as_array(value: Any) -> Array:
    """View a tensor as a NumPy array. It is copied only off a GPU or from foreign byte order."""
    try:
        array = _from_torch(value) if _is_torch(value) else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"it is not a dense array ({error})") from error
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in DTYPES:
        raise InputError(
            f"it is a {type(value).__name__} whose dtype {array.dtype} is not a float, an integer "
            "or bool"
        )
    return array


def as_arrays(weights: Weights) -> dict[str, Array]:
    """View every tensor of a model as a NumPy array. Its extra state is left out."""
    if not isinstance(weights, Mapping):
        raise InputError(f"Weights must map tensor names to arrays; got {type(weights).__name__}.")
    arrays = {}
    for name, value in weights.items():
        if not isinstance(name, str):
            raise InputError(f"Tensor names must be text; got {name!r}.")
        try:
            if type(value) is np.ndarray and value.dtype in DTYPES:
                arrays[name] = value
            elif not is_extra_state(name, value):
                arrays[name] = as_array(value)
        except InputError as error:
            raise InputError(f"Tensor {name!r} cannot be read: {error}.") from error
    return arrays


def is_extra_state(name: str, value: Any) -> bool:
    """Whether an entry is what a torch module's `get_extra_state` returned, and no tensor."""
    return name.rpartition(".")[2] == "_extra_state" and not hasattr(value, "__array__")


def as_torch(array: Array) -> "torch.Tensor":
    """View an array as a torch tensor, copying it if torch cannot share its memory."""
    import torch

    array = np.require(array, requirements=["C", "W", "A"])
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def cast_to(array: Array, dtype: np.dtype[Any]) -> Array:
    """A copy in that dtype. Floats become the nearest integers, which NumPy's cast does not do."""
    rounds = array.dtype in FLOAT_DTYPES and dtype not in FLOAT_DTYPES
    return np.array(np.rint(array) if rounds else array).astype(dtype, copy=False)


def like(array: Array, template: Any) -> Any:
    """Return `array` as the same kind of tensor as `template`, on the same device."""
    return as_torch(array).to(template.device) if _is_torch(template) else array


def memory_address(value: Any) -> Hashable | None:
    """Where a tensor's values begin, on whichever device. None if it has none of its own."""
    if isinstance(value, np.ndarray):
        return ("cpu", None, value.ctypes.data) if value.size else None
    if _is_torch(value) and value.numel():
        return value.device.type, value.device.index, value.data_ptr()
    return None


def _is_torch(value: Any) -> bool:
    # A caller who holds a torch tensor has imported torch; nobody else pays for the import.
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _from_torch(tensor: "torch.Tensor") -> Array:
    import torch

    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.detach().view(torch.int16).numpy(force=True).view(BFLOAT16))
    return np.asarray(tensor.numpy(force=True))
