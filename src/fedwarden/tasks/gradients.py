"""Backward passes through the user's model on clean samples."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeAlias

from fedwarden.errors import InputError, needs_extra
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.convolutions import backward_at
from fedwarden.tasks.objectives.custom import CustomLoss
from fedwarden.tasks.outputs import Outputs
from fedwarden.tasks.runner import Runner, Tensors
from fedwarden.tasks.samples import Rows, Samples
from fedwarden.tensors import Array

with needs_extra("detector"):
    import torch

SummedLoss: TypeAlias = Callable[[Array, Outputs], torch.Tensor]
"""From some rows of the clean set and the model's outputs for them to one number."""


class Gradients:
    """Gradients in the named tensors. Use it with torch's gradients on."""

    def __init__(
        self, clean: CleanSet, tensors: Tensors, names: Iterable[str], batch_statistics: bool
    ) -> None:
        self._clean, self._tensors, self._batch_statistics = clean, tensors, batch_statistics
        self._leaves = {name: tensors[name].requires_grad_() for name in names if name in tensors}

    def of(
        self, rows: Array, loss: SummedLoss, places: Mapping[str, Array] | None = None
    ) -> Tensors:
        """The gradient of the loss over these rows: dense, and at least float32.

        With `places`, it need be right only at those of each flat tensor.
        """
        runner, samples = self._clean.runner, self._clean.samples
        wanted = {leaf: places[name] for name, leaf in self._leaves.items()} if places else {}

        def backward(batch: Array, outputs: Outputs) -> None:
            backward_at(loss(batch, outputs), wanted)

        for batch in (rows[part] for part in samples.take(rows).batches()):
            then = partial(backward, batch)
            with _needing("A clean set needs the model's gradient in evaluation mode"):
                runner.forward(self._tensors, samples, batch, self._batch_statistics, then)
        return {name: _taken(leaf) for name, leaf in self._leaves.items()}


def input_gradient(
    runner: Runner,
    tensors: Tensors,
    samples: Samples,
    rows: Rows,
    figure: Callable[[Outputs], torch.Tensor],
    batch_statistics: bool = False,
) -> Array:
    """A figure's gradient in one change to all of those inputs, flat. Use it with gradients on."""
    need = "This needs the model's gradient in its inputs"
    with runner.tracking_input_gradient() as inputs, _needing(need):
        runner.forward(
            tensors, samples, rows, batch_statistics, lambda one: backward_at(figure(one), {})
        )
    if inputs[0].grad is None:
        raise InputError(f"{need}, and the model detaches them.")
    return flat_finite(inputs[0].grad.float().sum(dim=0))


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


def flat_finite(gradient: torch.Tensor) -> Array:
    """Flat and on the processor. An undefined value, such as the derivative of √0, becomes 0."""
    return gradient.reshape(-1).nan_to_num_(0, 0, 0).numpy(force=True)


@contextmanager
def _needing(need: str) -> Iterator[None]:
    try:
        yield
    except torch.cuda.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise InputError(f"{need}, which torch cannot compute: {error}") from error


def _taken(leaf: torch.Tensor) -> torch.Tensor:
    gradient, leaf.grad = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad, None
    return (gradient if gradient.dtype == torch.float64 else gradient.float()).to_dense()
