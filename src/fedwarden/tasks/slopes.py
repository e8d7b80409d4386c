"""Backward passes through the user's model on clean samples."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeAlias

from fedwarden.errors import InputError, needs_extra
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.outputs import Outputs
from fedwarden.tasks.runner import Tensors
from fedwarden.tensors import Array

with needs_extra("detector"):
    import torch

SummedLoss: TypeAlias = Callable[[Array, Outputs], torch.Tensor]
"""From some rows of the clean set and the model's outputs for them to one number."""


class Slopes:
    """Gradients in the named tensors. Use it with torch's gradients on."""

    def __init__(
        self, clean: CleanSet, tensors: Tensors, names: Iterable[str], batch_statistics: bool
    ) -> None:
        self._clean, self._tensors, self._batch_statistics = clean, tensors, batch_statistics
        self._leaves = {name: tensors[name].requires_grad_() for name in names if name in tensors}

    def of(self, rows: Array, loss: SummedLoss) -> Tensors:
        """The gradient of the loss over these rows: dense, and at least float32."""
        runner, samples = self._clean.runner, self._clean.samples

        def backward(batch: Array, outputs: Outputs) -> None:
            if (value := loss(batch, outputs)).requires_grad:
                value.backward()  # type: ignore[no-untyped-call]

        for batch in (rows[part] for part in samples.take(rows).batches()):
            then = partial(backward, batch)
            try:
                runner.forward(self._tensors, samples, batch, self._batch_statistics, then)
            except torch.cuda.OutOfMemoryError:
                raise
            except RuntimeError as error:
                raise InputError(
                    "A clean set needs the model's gradient in evaluation mode, which torch "
                    f"cannot compute: {error}"
                ) from error
        return {name: _taken(leaf) for name, leaf in self._leaves.items()}


def defined(gradient: torch.Tensor) -> Array:
    """Flat and on the processor. A value that is undefined, as √0's slope is, becomes 0."""
    return gradient.reshape(-1).nan_to_num_(0, 0, 0).numpy(force=True)


def _taken(leaf: torch.Tensor) -> torch.Tensor:
    gradient, leaf.grad = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad, None
    return (gradient if gradient.dtype == torch.float64 else gradient.float()).to_dense()
