"""What a task is: a loss for each sample, and the metrics that suit it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np

from fedwarden.errors import InputError, needs_extra
from fedwarden.tasks.metrics import IGNORED
from fedwarden.tasks.outputs import Head, Outputs, main_tensor
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import Array

with needs_extra("detector"):
    import torch

Loss: TypeAlias = Callable[[Any, torch.Tensor], torch.Tensor]
"""From a model's outputs and the targets to one loss a sample."""

_FIRST_ROWS = slice(0, 3)


@dataclass(frozen=True)
class DryRun:
    """A model tried on the first few samples, from which an objective learns how to read it."""

    runner: Runner
    samples: Samples
    what: str
    outputs: Outputs
    shape: tuple[int, ...]
    """Of the main tensor, for one sample."""

    @classmethod
    def of(cls, runner: Runner, samples: Samples, what: str, verb: str) -> "DryRun":
        try:
            outputs = runner.dry_run(samples, _FIRST_ROWS)
            shape = tuple(main_tensor(outputs).shape)
        except Exception as error:
            raise InputError(f"The model cannot {verb} the {what}: {error}") from error
        if shape[:1] != (count := len(samples.take(_FIRST_ROWS)),):
            raise InputError(
                f"The model cannot {verb} the {what}: its output for {count} samples has shape "
                f"{shape}, not a row for each."
            )
        return cls(runner, samples, what, outputs, shape[1:])

    def head(self, axis: int | None, *, exclusive: bool = False) -> Head:
        """The head with that class axis. `exclusive` classes may end in a softmax.

        Logits can lie within 0 and 1 by chance, but only probabilities do whatever the weights.
        """
        sums_to_one = exclusive and axis is not None and self.shape[axis - (axis > 0)] > 1
        for tensor in self.runner.perturbed_outputs(self.samples, _FIRST_ROWS):
            if ((tensor < 0) | (tensor > 1)).any():
                return Head(axis)
            sums_to_one = sums_to_one and not ((tensor.sum(axis) - 1).abs() > 0.02).any()
        return Head(axis, "softmax" if sums_to_one else "sigmoid")

    @property
    def channel_axis(self) -> int | None:
        """Where nothing else tells: last in a sequence, and first in an image, as in torch."""
        return None if not self.shape else -1 if len(self.shape) <= 2 else 1

    def like_outputs(self, loss: str) -> Array:
        """The targets as floats in the shape of the outputs, which only axes of 1 may change."""
        targets = self.samples.targets
        if not same_but_for_ones(targets.shape[1:], self.shape):
            raise self.mismatch(f"{loss!r} needs a target for each output")
        double = main_tensor(self.outputs).dtype == torch.float64
        return targets.reshape(len(targets), *self.shape).astype("f8" if double else "f4")

    def mismatch(self, need: str) -> InputError:
        return InputError(
            f"The model gives a sample of the {self.what} an output of shape {self.shape}, and "
            f"its target has shape {self.samples.targets.shape[1:]}: the loss {need}."
        )


@dataclass(frozen=True, kw_only=True)
class Objective(ABC):
    """A kind of task. `for_model` fits it to a model's outputs before any other use."""

    name: ClassVar[str]
    verb: ClassVar[str] = "be run on"
    ignores: ClassVar[bool] = False
    """Whether a target of −100 does not count."""
    of_all_rows: ClassVar[frozenset[str]] = frozenset({"loss", "accuracy"})
    """The metrics that rest on every row that counts. The others rest on the rarest group."""

    head: Head = field(default_factory=Head)
    classes: int = 0
    """How many classes there are where each sample has exactly one, and otherwise 0."""

    @abstractmethod
    def for_model(self, dry_run: DryRun) -> "tuple[Objective, Array]":
        """The objective for this model, and the targets in the form that it takes."""

    def scores(self, outputs: Outputs) -> torch.Tensor:
        """The main output, N x ... x C with its classes last, and as logits where it has any."""
        return self.head.scores(outputs)

    def losses(
        self, outputs: Outputs, targets: torch.Tensor, scores: torch.Tensor | None = None
    ) -> torch.Tensor:
        """One differentiable loss a sample. With `scores`, as if the model had given those."""
        return self._losses(self.scores(outputs) if scores is None else scores, targets)

    def summary(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """What `metrics` needs of each sample, which for large outputs is far less than they."""
        return scores

    @abstractmethod
    def metrics(self, summaries: Array, targets: Array) -> dict[str, float]:
        """The figures of a whole set. One that the set does not define is left out."""

    def counted(self, targets: Array) -> Array:
        """Which rows have a target that counts."""
        if not self.ignores:
            return np.ones(len(targets), bool)
        return np.asarray((targets != IGNORED).reshape(len(targets), -1).any(axis=1))

    def counted_rows(self, targets: Array) -> int:
        return int(self.counted(targets).sum())

    def rarest_group(self, targets: Array) -> int:
        """How many rows the smallest group has that the metrics tell apart, such as a class."""
        return rarest_class(targets) if self.classes else self.counted_rows(targets)

    @abstractmethod
    def _losses(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor: ...

    def _as_scores(self, targets: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """Targets in the shape of the outputs, brought to that of the scores."""
        return Head(self.head.axis).scores(targets.to(scores.dtype))


def rarest_class(labels: Array) -> int:
    """The rows of the rarest class that occurs. It is 0 if all rows are of one class."""
    counts = np.unique(labels, return_counts=True)[1]
    return int(counts.min()) if len(counts) > 1 else 0


def same_but_for_ones(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return [size for size in one if size != 1] == [size for size in other if size != 1]
