"""The probe step: the directions in which groups of clean samples lower their loss.

To first order, an update u lowers a group's loss by ⟨d, u⟩, where d is minus the gradient of that
loss. So one backward pass over the clean set serves every update of a round.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.numerics.jobs import working_dtype
from fedwarden.tasks.calibration import calibrated_errors
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.gradients import Gradients, finite, probe_losses
from fedwarden.tasks.outputs import Outputs
from fedwarden.tasks.spool import Direction, fit_in_memory, spooled
from fedwarden.tensors import Array, Arrays

with needs_extra("detector"):
    import torch

_STRATA = 12
_MAX_STRATA = 16
"""As a rule, and with many classes. Each costs two inner products with every update."""
_MIN_NORMALISED_BATCH = 10
"""A smaller batch's statistics are mostly noise."""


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
        return fit_in_memory(sum(self.weights[name].nbytes for name in self.names))

    @cached_property
    def directions(self) -> list[Direction]:
        """One for each half of the grouping, from one forward and one backward pass in all."""
        with torch.inference_mode(False), torch.enable_grad():
            tensors = self.clean.runner.tensors(self.weights)
            backward = Gradients(self.clean, tensors, self.names, self._by_batch)
            errors = None
            if self.calibrated:
                errors = calibrated_errors(self.clean, tensors, self._by_batch)
            # A lone sample is given twice, since a model that squeezes would lose the batch's axis.
            halves = (np.resize(rows, max(2, len(rows))) for rows in self.grouping.halves)
            found = (self._descent(backward, half, errors) for half in halves)
            return spooled(found, self.clean.spool_dir)

    def combine(self, coefficients: Iterable[float]) -> dict[str, Array]:
        """Σ cᵢdᵢ, in the shapes of the model's tensors."""
        total = {name: np.zeros_like(values) for name, values in self.directions[0].items()}
        for coefficient, direction in zip(coefficients, self.directions, strict=True):
            for name, values in direction.items():
                total[name] += coefficient * values
        return {name: values.reshape(self.weights[name].shape) for name, values in total.items()}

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
