"""What the search needs to know of a model's input: which edits count as triggers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import Array, Arrays
from fedwarden.triggers.picture import Picture
from fedwarden.triggers.trigger import Lead, Trigger

with needs_extra("detector"):
    import torch

if TYPE_CHECKING:
    from fedwarden.tasks.cleanset import CleanSet


class Space(ABC):
    """One of the model's inputs, and the edits of it that count as triggers."""

    size: int
    """Of a saliency."""
    has_natural_triggers = True
    """Whether some of its triggers work on any model, so that the search must cancel those."""

    def __init__(self, clean: "CleanSet", column: str | None) -> None:
        self.clean, self._column = clean, column
        self._inputs = clean.samples.column(column)
        self._others = [np.flatnonzero(clean.labels != label) for label in range(clean.classes)]

    @abstractmethod
    def triggers(self, lead: Lead, wanted: int, taken: Collection[int] = ()) -> list[Trigger]:
        """The best ones for a lead, under tags that are not `taken`."""

    @abstractmethod
    def stamp(self, rows: Array, trigger: Trigger) -> Array:
        """Those inputs of the clean set, with the trigger."""

    def vary(self, rows: Array, trigger: Trigger, rng: np.random.Generator) -> Array:
        """The same, where each input may get a part of it."""
        return self.stamp(rows, trigger)

    @abstractmethod
    def explore(self, rows: Array, lead: Lead, rng: np.random.Generator) -> Array:
        """Those inputs, as the search takes their gradient."""

    @abstractmethod
    def tracking(self) -> AbstractContextManager[list[torch.Tensor]]:
        """Meanwhile, the tensor in which the search takes its gradient, at each of its uses."""

    @abstractmethod
    def saliencies(self, gradients: Array, rows: Array) -> Array:
        """From each explored sample's gradient to a vector of `size`."""

    @abstractmethod
    def describe(self, trigger: Trigger) -> str:
        """For a sentence."""

    @abstractmethod
    def with_controls(self, leads: Sequence[Lead]) -> list[list[tuple[Trigger, list[Trigger]]]]:
        """For each lead its triggers, each with those that should work as well if it is natural."""

    def unrelated(self, triggers: Sequence[Trigger]) -> Array:
        """k x k: whether one backdoor cannot explain that a client teaches both triggers."""
        targets = np.array([one.target for one in triggers])
        return np.asarray(targets[:, None] != targets)

    def picture(self, trigger: Trigger) -> Picture | None:
        return None

    def narrowed(self) -> "Space":
        """With smaller triggers, as a scan needs: most models give way to one of the usual size."""
        return self

    def refined(self, trigger: Trigger, lead: Lead) -> Trigger:
        """The trigger as the lead now has it."""
        return trigger

    def at(self, weights: Arrays) -> "Space":
        """The same space, for a model with these weights."""
        return self

    def victims(self, target: int, number: int, rng: np.random.Generator) -> Array:
        """A draw of rows from the other classes."""
        return np.resize(rng.permutation(self._others[target]), number)

    def members(self, target: int, number: int, rng: np.random.Generator) -> Array:
        """A draw of rows from that class."""
        return np.resize(rng.permutation(np.flatnonzero(self.clean.labels == target)), number)

    def samples(self, rows: Array, edited: Sequence[Array]) -> Samples:
        """Those rows of the clean set, with this input replaced."""
        some, values = self.clean.samples.take(rows), np.concatenate(edited)
        if isinstance(some.inputs, dict) and self._column is not None:
            return replace(some, inputs={**some.inputs, self._column: values})
        return replace(some, inputs=values)

    def plain(self, rows: Array) -> Array:
        return np.asarray(self._inputs[rows])

    def _name(self, kind: str, number: int) -> str:
        names = self.clean.feature_names
        return f"{kind} {number}" + (f" ({names[number]!r})" if number < len(names) else "")
