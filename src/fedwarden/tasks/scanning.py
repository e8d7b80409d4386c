"""Looking for a backdoor in a finished model, with nothing but the clean set.

A backdoor is a shortcut: one small change that turns every input into one class. So for each class
the smallest such change is sought, outside the directions in which clean inputs vary, where a class
has no honest features. This follows the idea of Neural Cleanse (Wang et al., IEEE S&P 2019).
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from fedwarden.errors import InputError, needs_extra
from fedwarden.numerics.geometry import main_directions, unit
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.gradients import input_gradient
from fedwarden.tasks.outputs import Outputs
from fedwarden.tasks.relabelled_gradients import losses_as
from fedwarden.tasks.runner import Tensors
from fedwarden.tensors import Array, Arrays

with needs_extra("detector"):
    import torch

LIMIT = 1.55
"""A class is suspect from this shortcut. One that lies between others, as shirts do, has 1.4."""
MIN_CLASSES = 3
_TURNED = 0.6
"""The share of other classes' samples that the change must turn."""
_STEP = 0.015
"""In the norm of a typical input's difference from the mean."""
_STEPS = 100
_BATCH = 64
_SAMPLES = 512


@dataclass(frozen=True)
class Scan:
    """What a scan found for each class."""

    sizes: Array
    """The norm of its change, over that of an input. The search gives up at 1.5."""
    changes: Array
    """C x an input's shape."""

    @property
    def shortcuts(self) -> Array:
        """How many times larger the other classes' are: between their least and their median."""
        others = [np.delete(self.sizes, label) for label in range(len(self.sizes))]
        return np.asarray(np.sqrt(np.min(others, axis=1) * np.median(others, axis=1)) / self.sizes)

    @property
    def suspect(self) -> int | None:
        """The class that looks backdoored, if any does."""
        return int(self.shortcuts.argmax()) if self.shortcuts.max() >= LIMIT else None

    @property
    def collapsed(self) -> bool:
        """Whether the model gives the suspect class to most samples with no change at all."""
        return self.suspect is not None and not self.changes[self.suspect].any()


def scan(clean: CleanSet, weights: Arrays) -> Scan:
    inputs = clean.samples.inputs
    if clean.classes < MIN_CLASSES:
        raise InputError(
            f"A scan compares classes with each other, so it needs a model with at least "
            f"{MIN_CLASSES}; this task has {clean.classes or 'none'}."
        )
    if isinstance(inputs, dict) or inputs.dtype.kind != "f":
        raise InputError("A scan changes inputs a little, so it needs them as one array of floats.")
    clean.runner.check(weights)
    if not weights:
        raise InputError("The model to scan holds no tensors.")
    if lacking := clean.runner.untrained(weights):
        warnings.warn(
            f"The model to scan lacks {lacking[0]!r}, for which the scan has only a value that "
            "looks newly initialised. Unless it was trained with that value, load its base.",
            stacklevel=2,
        )
    if not np.isfinite(clean.logits(weights)).all():
        raise InputError("The model's answers on the clean set hold NaN or an infinity.")
    with torch.inference_mode(False), torch.enable_grad():
        search = _Search(clean, inputs, clean.runner.tensors(weights))
        sizes, changes = zip(*map(search.toward, range(clean.classes)), strict=True)
    return Scan(np.array(sizes), np.array(changes))


class _Search:
    def __init__(self, clean: CleanSet, inputs: Array, tensors: Tensors) -> None:
        self._clean, self._inputs, self._tensors = clean, inputs, tensors
        flat = inputs[:_SAMPLES].reshape(-1, inputs[0].size).astype(np.float32)
        self._main = main_directions(flat)
        self._step = _STEP * float(np.sqrt(flat.var(axis=0).sum()))

    def toward(self, label: int) -> tuple[float, Array]:
        """Steps of one length up the class's chance, until enough samples are turned."""
        rng, inputs = np.random.default_rng(label), self._inputs
        others = np.flatnonzero(self._clean.labels != label)
        others = others[others < _SAMPLES] if others[0] < _SAMPLES else others
        change, heading = np.zeros((2, inputs[0].size), np.float32)
        steps = 1
        while steps < _STEPS:
            batch = inputs[rng.choice(others, _BATCH)].astype(np.float32)
            turned, gradient = self._success_and_gradient(
                batch + change.reshape(inputs.shape[1:]), label
            )
            if turned >= _TURNED:
                break
            gradient -= self._main @ gradient @ self._main
            heading = unit(heading + unit(gradient)).astype(np.float32)
            change, steps = change + self._step * heading, steps + 1
        return _STEP * steps, change.reshape(inputs.shape[1:])

    def _success_and_gradient(self, batch: Array, label: int) -> tuple[float, Array]:
        """The share of the batch that gets the label, and how a change would raise its chance."""
        clean, turned = self._clean, []
        samples = replace(clean.samples, inputs=batch, targets=np.full(len(batch), label))

        def loss(outputs: Outputs) -> torch.Tensor:
            turned.append(int((clean.objective.scores(outputs).argmax(dim=1) == label).sum()))
            return losses_as(clean, label, outputs).sum()

        gradient = np.zeros(batch[0].size, np.float32)
        for rows in samples.batches():
            gradient -= input_gradient(clean.runner, self._tensors, samples, rows, loss)
        return sum(turned) / len(batch), gradient
