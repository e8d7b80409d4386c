"""A wide convolution's gradient at a few of its weights, without the work for all the others."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.tasks.runner import Tensors
from fedwarden.tensors import Array

with needs_extra("detector"):
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

_SPARSE = 128
"""One weight's gradient, taken alone, costs about as much as this many taken together."""


def only_at(tensors: Tensors, places: Mapping[str, Array]) -> AbstractContextManager[object]:
    """Meanwhile, backward passes may leave a gradient 0 outside those places of the flat tensor."""
    wide = {
        _key(tensor): places[name]
        for name, tensor in tensors.items()
        if name in places and tensor.is_cpu and tensor.ndim > 2
        if tensor.numel() >= _SPARSE * len(places[name])
    }
    return _Sparing(wide) if wide else nullcontext()


class _Sparing(TorchDispatchMode):
    """It sees the backward pass of every convolution, however the model calls it."""

    supports_higher_order_operators = True

    def __init__(self, places: Mapping[object, Array]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._places = places

    def __torch_dispatch__(self, func: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.convolution_backward.default:
            errors, inputs, kernel, _, stride, padding, dilation, transposed, _, _, asked = args
            places = self._places.get(_key(kernel))
            if places is not None and asked[1] and not transposed:
                in_inputs, _, in_bias = func(*args[:-1], [asked[0], False, asked[2]])
                geometry = np.column_stack(np.broadcast_arrays(stride, padding, dilation))
                geometry = np.broadcast_to(geometry, (kernel.ndim - 2, 3))
                return in_inputs, _at(places, errors, inputs, kernel, geometry), in_bias
        return func(*args, **(kwargs or {}))


def _key(tensor: torch.Tensor) -> object:
    """Equal for a weight and what autograd saved of it, but not for one that is derived from it."""
    return tensor.data_ptr(), tensor.shape, tensor.stride()


def _at(
    places: Array,
    errors: torch.Tensor,
    inputs: torch.Tensor,
    kernel: torch.Tensor,
    geometry: Array,
) -> torch.Tensor:
    """Each is the sum, over samples and positions, of one output's errors times one input.

    `geometry` has a stride, a padding and a dilation for each axis.
    """
    output, channel, *taps = index = np.unravel_index(places, kernel.shape)
    groups = inputs.shape[1] // kernel.shape[1]
    channel = channel + output * groups // len(kernel) * kernel.shape[1]
    padded = torch.nn.functional.pad(inputs, geometry[::-1, 1].repeat(2).tolist())
    # With the samples innermost, NumPy copies each window in long runs.
    windows, errors = (one.movedim(0, -1).contiguous().float() for one in (padded, errors))
    for axis, (stride, _, dilation) in enumerate(geometry.tolist(), 1):
        reach = dilation * (kernel.shape[axis + 1] - 1) + 1
        windows = windows.unfold(axis, reach, stride)[..., ::dilation]
    chosen: tuple[Any, ...] = (channel, ..., *taps)
    read = windows.numpy(force=True)[chosen].reshape(len(places), -1)
    sums = np.einsum("pn,pn->p", read, errors.flatten(1).numpy(force=True)[output])
    gradient = torch.zeros_like(kernel)
    gradient[index] = torch.from_numpy(sums).to(kernel)
    return gradient
