"""Each row's gradient, and their sum after clipping."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias
from warnings import catch_warnings, filterwarnings

import torch

from fedwarden.errors import needs_extra
from fedwarden.tensors import Array

with needs_extra("privacy"):
    from opacus import GradSampleModule

Losses: TypeAlias = Callable[[Array], torch.Tensor]
"""Runs the model on the rows with these numbers, and gives one loss for each."""
Parameters: TypeAlias = Sequence[torch.nn.Parameter]
Gradients: TypeAlias = list[torch.Tensor]
"""A tensor for each parameter."""
_OPACUS_ATTRIBUTES = {
    *("autograd_grad_sample_hooks", "activations", "max_batch_len", "ft_compute_sample_grad"),
    *("grad_sample", "_forward_counter", "_current_grad_sample"),
}


def gradient_of(loss: torch.Tensor, parameters: Parameters, *, retain: bool = False) -> Gradients:
    """Dense, and zero for a parameter that the loss does not use."""
    if not loss.requires_grad:
        return [torch.zeros_like(each) for each in parameters]
    found = torch.autograd.grad(loss, parameters, retain_graph=retain, materialize_grads=True)
    return [each.to_dense() for each in found]


def row_by_row(losses: Losses, parameters: Parameters, rows: Array) -> Gradients:
    """The gradients, rows x ..., from a pass for each row. It is slow, and suits any model."""
    each = (gradient_of(losses(row).sum(), parameters) for row in rows[:, None])
    return [torch.stack(parts) for parts in zip(*each, strict=True)]


def by_opacus(losses: Losses, parameters: Parameters, rows: Array) -> Gradients | None:
    """The same from one pass, within `opacus_hooks`. None if a layer saw other than these rows."""
    for own in parameters:
        own.grad = None  # The last step's is still there.
    try:
        torch.autograd.backward(losses(rows).sum())
        found = [
            own.new_zeros(len(rows), *own.shape)
            if own.grad is None
            else getattr(own, "grad_sample", None)
            for own in parameters
        ]
    finally:
        for own in parameters:
            own.grad = own.grad_sample = None  # type: ignore[attr-defined]
    whole = [each for each in found if isinstance(each, torch.Tensor) and len(each) == len(rows)]
    return whole if len(whole) == len(found) else None


@contextmanager
def opacus_hooks(model: torch.nn.Module, parameters: Parameters) -> Iterator[None]:
    """Meanwhile a backward pass gives these parameters, and no others, a `grad_sample`."""
    wanted = set(map(id, parameters))
    others = [each for each in model.parameters() if each.requires_grad and id(each) not in wanted]
    before = [(each, set(vars(each))) for each in (*model.modules(), *model.parameters())]
    for each in others:
        each.requires_grad_(False)
    model.zero_grad()
    try:
        with catch_warnings():
            filterwarnings("ignore", "Full backward hook is firing")
            GradSampleModule(model, loss_reduction="sum", strict=False)
            yield
    finally:
        # Opacus's own removal needs a wrapper that was built whole, and leaves activations behind.
        for handle in getattr(model, "autograd_grad_sample_hooks", ()):
            handle.remove()
        for owner, names in before:
            for name in _OPACUS_ATTRIBUTES & vars(owner).keys() - names:
                delattr(owner, name)
        for each in others:
            each.requires_grad_(True)


def clipped_sum(gradients: Gradients, clip_norm: float) -> Gradients:
    """Σᵢ gᵢ · min(1, C / ‖gᵢ‖), in float32 or wider.

    A row whose gradient is not finite adds nothing. Otherwise a server could craft a model that
    overflows on one row alone, and read that row's presence from a NaN.
    """
    flat = [each.reshape(len(each), -1) for each in gradients]
    flat = [each.float() if each.itemsize < 4 else each for each in flat]
    norms = torch.stack([each.square().sum(1).float() for each in flat]).sum(0).sqrt()
    if not (finite := norms.isfinite()).all():
        flat, norms = [each[finite] for each in flat], norms[finite]
    factors = (clip_norm / (norms * (1 + 1e-6))).clamp(max=1)
    pairs = zip(flat, gradients, strict=True)
    return [(factors.to(rows.dtype) @ rows).view(own.shape[1:]) for rows, own in pairs]
