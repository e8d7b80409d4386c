"""Weights that are held in half precision and computed with in float32."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_aten = torch.ops.aten


class Widened(torch.Tensor):
    """A float32 view of a half-precision tensor. It gives the results of `half.float()`.

    Each operation widens the values, and drops them again. Autograd keeps this view for the
    backward pass, and not the widened values, so only one weight at a time is held twice.
    """

    half_values: torch.Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, half: torch.Tensor) -> "Widened":
        view: Widened = torch.Tensor._make_wrapper_subclass(
            cls, half.shape, half.stride(), half.storage_offset(),
            dtype=torch.float32, device=half.device,
        )  # fmt: skip
        view.half_values = half
        return view

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        first, rest, kwargs = args[0], args[1:], kwargs or {}
        casts = operation.overloadpacket is _aten.to or operation is _aten.view.dtype
        if isinstance(first, cls) and operation.is_view and not casts:
            return tree_map_only(torch.Tensor, cls, operation(first.half_values, *rest, **kwargs))
        if isinstance(first, cls) and operation is _aten.embedding.default:
            return operation(first.half_values, *rest, **kwargs).float()
        if isinstance(first, cls) and operation._schema.arguments[0].is_write:
            raise RuntimeError(f"{operation} writes to a frozen weight")
        args, kwargs = tree_map_only(cls, _values, (args, kwargs))
        return operation(*args, **kwargs)


def _values(view: Widened) -> torch.Tensor:
    """A weight that is broadcast over a batch is widened once, and not for each sample."""
    half = view.half_values
    distinct = tuple(slice(None if stride else 1) for stride in half.stride())
    return half[distinct].float().expand(half.shape)
