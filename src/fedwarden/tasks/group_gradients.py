"""The probe step: the directions in which groups of clean samples lower their loss.

To first order, an update u lowers a group's loss by ⟨d, u⟩, where d is minus the gradient of that
loss. So one backward pass over the clean set serves every update of a round.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.numerics.jobs import working_dtype
from fedwarden.tasks.calibration import calibrated_errors
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.gradients import Gradients, finite, probe_losses
from fedwarden.tasks.outputs import Outputs
from fedwarden.tensors import Array, Arrays

with needs_extra("detector"):
    import torch

Direction: TypeAlias = dict[str, Array]
"""Flat tensors by name."""

_STRATA = 12
_MAX_STRATA = 16
"""As a rule, and with many classes. Each costs two inner products with every update."""
_MIN_NORMALISED_BATCH = 10
"""A smaller batch's statistics are mostly noise."""
_HELD_BYTES = 1 << 28
"""Directions are held up to this size, and then the updates are read once for all of them."""


@dataclass(frozen=True)
class Grouping:
    """The clean set cut into strata, each of which has two halves and lies in one group.

    A group is a class, a range of the target, or else the whole set.
    """

    halves: Sequence[Array]
    """The rows of each direction. Directions 2k and 2k + 1 are the halves of stratum k."""
    groups: Array
    """Each stratum's group."""
    names: Sequence[str] = ()
    """For sentences, if each group is one class."""

    @classmethod
    def of(cls, clean: CleanSet, *, mixed: bool) -> "Grouping":
        """With `mixed`, each batch must be a fair sample, as batch normalisation needs."""
        size, labels = len(clean.samples), clean.labels
        if mixed:
            return cls._cut([np.arange(size)], min(_STRATA, size // (2 * _MIN_NORMALISED_BATCH)))
        if 0 < clean.classes <= _MAX_STRATA:
            members = [np.flatnonzero(labels == label) for label in range(clean.classes)]
            return cls._cut(members, _STRATA // clean.classes, clean.class_names)
        if clean.classes or (clean.objective.name == "mse" and labels.size == size):
            order = np.argsort(labels.ravel(), kind="stable")
            return cls._cut(np.array_split(order, min(_STRATA, size // 2)), 1)
        return cls._cut([np.arange(size)], _STRATA)

    @classmethod
    def _cut(cls, groups: Sequence[Array], strata: int, names: Sequence[str] = ()) -> "Grouping":
        cuts = [np.array_split(rows, max(1, min(strata, len(rows) // 2))) for rows in groups]
        halves = [stratum[half::2] for cut in cuts for stratum in cut for half in (0, 1)]
        return cls(halves, np.repeat(np.arange(len(cuts)), list(map(len, cuts))), names)


@dataclass(frozen=True)
class GroupGradients:
    """One round's probe directions. They follow from the global model and the clean set alone."""

    clean: CleanSet
    weights: Arrays
    names: Sequence[str]
    """The tensors that the directions span."""
    batch_statistics: bool
    """Whether batch normalisation uses each batch's own statistics, as it does in training."""
    calibrated: bool = False
    """Whether the model's bias is first fitted away, where the task allows it."""

    @cached_property
    def _by_batch(self) -> bool:
        """Where the sites keep their statistics local, the global model has none to use."""
        return self.batch_statistics or self.clean.runner.lacks_statistics(self.weights)

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping.of(self.clean, mixed=self._by_batch or self.clean.runner.needs_batches)

    @property
    def held(self) -> int:
        """How many directions may be in memory at once."""
        size = sum(self.weights[name].nbytes for name in self.names)
        return max(1, _HELD_BYTES // max(1, size))

    def batches(self) -> Iterator[list[Direction]]:
        """All directions, as many at a time as may be held. A large model's are computed anew."""
        halves, held = self.grouping.halves, self.held
        if held >= len(halves):
            yield self._all
        else:
            yield from (self._of(halves[at : at + held]) for at in range(0, len(halves), held))

    def combine(self, coefficients: Iterable[float]) -> dict[str, Array]:
        """Σ cᵢdᵢ, in the shapes of the model's tensors."""
        total: dict[str, Array] = {}
        directions = (one for batch in self.batches() for one in batch)
        for coefficient, direction in zip(coefficients, directions, strict=True):
            for name, values in direction.items():
                total[name] = total.get(name, 0) + coefficient * values
        return {name: values.reshape(self.weights[name].shape) for name, values in total.items()}

    @cached_property
    def _all(self) -> list[Direction]:
        return self._of(self.grouping.halves)

    def _of(self, halves: Iterable[Array]) -> list[Direction]:
        with torch.inference_mode(False), torch.enable_grad():
            tensors = self.clean.runner.tensors(self.weights)
            backward = Gradients(self.clean, tensors, self.names, self._by_batch)
            errors = None
            if self.calibrated:
                errors = calibrated_errors(self.clean, tensors, self._by_batch)
            # A lone sample is given twice, since a model that squeezes would lose the batch's axis.
            return [
                self._descent(backward, np.resize(rows, max(2, len(rows))), errors)
                for rows in halves
            ]

    def _descent(self, backward: Gradients, half: Array, errors: torch.Tensor | None) -> Direction:
        clean = self.clean

        def fall(rows: Array, outputs: Outputs) -> torch.Tensor:
            if errors is not None:
                return (clean.objective.scores(outputs) * errors[rows]).sum() / -len(half)
            losses = probe_losses(clean, outputs, clean.runner.targets(clean.samples, rows))
            return losses.sum() / -len(half)

        return {
            name: finite(gradient).reshape(-1).astype(working_dtype(self.weights[name]), copy=False)
            for name, gradient in backward.of(half, fall).items()
        }
