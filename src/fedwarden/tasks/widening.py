"""Weights that are held in half precision and computed with in float32."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_aten = torch.ops.aten
_PIECE_VALUES = 1 << 19
_PIECE_VALUES_ON_GPU = 1 << 24


class Widened(torch.Tensor):
    """A float32 view of a half-precision tensor. It computes as `half.float()` does.

    Each operation widens the values, and drops them again. Autograd keeps this view for the
    backward pass, and not the widened values, so at most one weight at a time is held twice.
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
        if operation in (_aten.mm.default, _aten.addmm.default) and not kwargs:
            *bias, left, right = args
            limit = _PIECE_VALUES if right.is_cpu else _PIECE_VALUES_ON_GPU
            if isinstance(right, cls) and right.numel() > limit:
                product = _product(left, right.half_values, limit)
                return product.add_(*bias) if bias else product
        args, kwargs = tree_map_only(cls, _values, (args, kwargs))
        return operation(*args, **kwargs)


def _product(left: torch.Tensor, half: torch.Tensor, limit: int) -> torch.Tensor:
    """left @ half, widened a piece at a time: a vocabulary's matrix can be a third of a model."""
    by_columns = half.stride(0) < half.stride(1)  # Each piece is then one stretch of memory.
    stored = half.T if by_columns else half
    rows = max(1, limit // stored.shape[1])
    total = left.new_zeros(len(left), half.shape[1])
    # One buffer for all pieces, or malloc would keep the gap that each leaves.
    buffer = left.new_empty(rows, stored.shape[1])
    for start in range(0, len(stored), rows):
        part = slice(start, start + rows)
        piece = buffer[: len(stored[part])].copy_(stored[part])
        if by_columns:
            total[:, part] = left @ piece.T
        else:
            total.addmm_(left[:, part], piece)
    return total


def _values(view: Widened) -> torch.Tensor:
    """A weight that is broadcast over a batch is widened once, and not for each sample."""
    half = view.half_values
    distinct = tuple(slice(None if stride else 1) for stride in half.stride())
    return half[distinct].float().expand(half.shape)
