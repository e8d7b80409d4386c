"""A wide convolution's gradient at a few of its weights, without the work for all the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.tensors import Array

with needs_extra("detector"):
    import torch
    from torch.autograd.function import BackwardCFunction

_SPARSE = 128
"""One weight's gradient, taken alone, costs about as much as this many taken together."""
_BLOCK = 1 << 17
"""The values that are gathered at a time."""


def backward_at(loss: torch.Tensor, places: Mapping[torch.Tensor, Array]) -> None:
    """As `loss.backward()`, but a tensor's gradient may stay 0 outside its places, given flat."""
    if not loss.requires_grad:
        return
    uses, spared = _uses(loss) if places else Counter(), set()
    # A function written in Python may run a backward pass of its own, which the graph hides.
    if not any(isinstance(node, BackwardCFunction) for node in uses):
        for node in uses:
            if (own := _own_tensors(node, uses)) and _is_sparse(own[0], places):
                node.register_prehook(_Convolution(node, places[own[0]], *own).add_gradients)
                spared.update(own)
    leaves = (node.variable for node in uses if hasattr(node, "variable"))
    torch.autograd.backward(loss, inputs=list(set(leaves) - spared) if spared else None)


def _uses(loss: torch.Tensor) -> Counter[Any]:
    """Each node of the loss's graph, and how many others pass it a gradient."""
    nodes: list[Any] = [loss.grad_fn] if loss.grad_fn else []
    uses = Counter(nodes)
    for node in nodes:
        for earlier, _ in node.next_functions:
            if earlier is not None:
                nodes += [] if earlier in uses else [earlier]
                uses[earlier] += 1
    return uses


def _own_tensors(node: Any, uses: Counter[Any]) -> list[torch.Tensor]:
    """A convolution's kernel and any bias, if it takes them as they are and nothing else does."""
    if node.name() != "ConvolutionBackward0" or node._saved_transposed:
        return []
    inputs, kernel, bias = (earlier for earlier, _ in node.next_functions)
    own = [kernel] if bias is None else [kernel, bias]
    # Where the inputs need no gradient either, torch would pass over the node.
    alone = inputs is not None and all(hasattr(one, "variable") and uses[one] == 1 for one in own)
    return [one.variable for one in own] if alone else []


def _is_sparse(kernel: torch.Tensor, places: Mapping[torch.Tensor, Array]) -> bool:
    return kernel.is_cpu and kernel in places and kernel.numel() >= _SPARSE * len(places[kernel])


class _Convolution:
    """The bias is ours too, since torch finds its gradient only together with the kernel's."""

    def __init__(
        self, node: Any, places: Array, kernel: torch.Tensor, bias: torch.Tensor | None = None
    ) -> None:
        self._kernel, self._bias = kernel, bias
        self._index = np.unravel_index(places, kernel.shape)
        self._inputs = node._saved_input.detach()
        self._strides, self._paddings, self._dilations = (
            np.broadcast_to(each, kernel.ndim - 2).tolist()
            for each in (node._saved_stride, node._saved_padding, node._saved_dilation)
        )

    def add_gradients(self, in_outputs: Sequence[torch.Tensor | None]) -> None:
        """A weight's is one output's errors times one input, summed over samples and positions."""
        if in_outputs[0] is None:
            return
        errors, windows = _samples_last(in_outputs[0]).flatten(1), self._windows()
        output, channel, *taps = self._index
        groups = len(windows) // self._kernel.shape[1]
        channel = channel + output * groups // len(self._kernel) * self._kernel.shape[1]
        sums, step = [], max(1, _BLOCK // max(1, errors.shape[1]))
        for part in (slice(start, start + step) for start in range(0, len(output), step)):
            chosen: tuple[Any, ...] = (channel[part], ..., *(each[part] for each in taps))
            factors = errors.numpy()[output[part]]
            sums.append(np.einsum("pn,pn->p", windows[chosen].reshape(factors.shape), factors))
        _gradient(self._kernel)[self._index] += torch.from_numpy(np.concatenate(sums))
        if self._bias is not None:
            _gradient(self._bias).add_(errors.sum(1))

    def _windows(self) -> Array:
        """A view of the inputs: channels x the outputs' positions x samples x the kernel's taps."""
        sides = np.repeat(self._paddings[::-1], 2).tolist()
        windows = _samples_last(torch.nn.functional.pad(self._inputs, sides))
        axes = zip(self._kernel.shape[2:], self._strides, self._dilations, strict=True)
        for axis, (taps, stride, dilation) in enumerate(axes, 1):
            windows = windows.unfold(axis, dilation * (taps - 1) + 1, stride)[..., ::dilation]
        return windows.numpy()


def _samples_last(batch: torch.Tensor) -> torch.Tensor:
    """At least float32. With the samples innermost, NumPy copies each window in long runs."""
    return batch.movedim(0, -1).contiguous().to(torch.promote_types(batch.dtype, torch.float32))


def _gradient(leaf: torch.Tensor) -> torch.Tensor:
    if leaf.grad is None:
        leaf.grad = torch.zeros_like(leaf)
    return leaf.grad
