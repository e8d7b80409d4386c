"""Backward passes through the user's model on clean samples."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from fedwarden.errors import InputError, needs_extra
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.objectives.custom import CustomLoss
from fedwarden.tasks.outputs import Outputs
from fedwarden.tasks.runner import Tensors
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import Array

with needs_extra("detector"):
    import torch

SummedLoss: TypeAlias = Callable[[Array, Outputs], torch.Tensor]
"""From some rows of the clean set and the model's outputs for them to one number."""


@dataclass(frozen=True)
class Gradients:
    """Gradients in the named tensors. Use it with torch's gradients on."""

    clean: CleanSet
    tensors: Tensors
    names: Sequence[str]
    batch_statistics: bool
    samples: Samples | None = None
    """In place of the clean set's own."""

    def of(self, rows: Array, loss: SummedLoss) -> Tensors:
        """The gradient of the loss over these rows: dense, and at least float32."""
        runner, samples = self.clean.runner, self.samples or self.clean.samples
        names = (name for name in self.names if name in self.tensors)
        leaves = {name: self.tensors[name].requires_grad_() for name in names}

        def descend(batch: Array, outputs: Outputs) -> None:
            backward(loss(batch, outputs))

        for batch in (rows[part] for part in samples.take(rows).batches()):
            then = partial(descend, batch)
            with needing("A clean set needs the model's gradient in evaluation mode"):
                runner.forward(self.tensors, samples, batch, self.batch_statistics, then)
        return {name: _taken(leaf) for name, leaf in leaves.items()}


def backward(value: torch.Tensor) -> None:
    """A value that depends on nothing leaves every gradient at zero."""
    if value.requires_grad:
        torch.autograd.backward(value)


def probe_losses(clean: CleanSet, outputs: Outputs, targets: torch.Tensor) -> torch.Tensor:
    """Each sample's loss, in a batch that may lack most classes.

    Cross-entropy stands in for a user's loss that is undefined on such a batch.
    """
    objective = clean.objective
    if not (isinstance(objective, CustomLoss) and clean.classes):
        return objective.losses(outputs, targets)
    with suppress(Exception):
        if (losses := objective.losses(outputs, targets)).isfinite().all():
            return losses
    return torch.nn.functional.cross_entropy(objective.scores(outputs), targets, reduction="none")


def finite(values: torch.Tensor) -> Array:
    """On the processor. An undefined value, such as the derivative of √0, becomes 0."""
    values = values.detach()
    return (values.float() if values.itemsize < 4 else values).nan_to_num(0, 0, 0).numpy(force=True)


@contextmanager
def needing(need: str) -> Iterator[None]:
    try:
        yield
    except (torch.cuda.OutOfMemoryError, InputError):
        raise
    except Exception as error:  # A model may check its inputs, and raise anything.
        raise InputError(f"{need}, which torch cannot compute: {error}") from error


def _taken(leaf: torch.Tensor) -> torch.Tensor:
    gradient, leaf.grad = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad, None
    return (gradient if gradient.dtype == torch.float64 else gradient.float()).to_dense()
