"""The search: for each class, the small edit whose effect one model has and another lacks.

Inverting one model, as Neural Cleanse does (Wang et al., 2019), mostly finds the adversarial
patches that every network has. The difference between the global model and that model some rounds
ahead cancels those, and leaves what the federation is being taught.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedwarden.errors import InputError, needs_extra
from fedwarden.numerics.geometry import unit
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.gradients import backward, finite, needing
from fedwarden.tasks.outputs import Outputs
from fedwarden.tasks.runner import Tensors
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import Array, Arrays
from fedwarden.triggers.cells import COLUMNS, Cells
from fedwarden.triggers.margins import margins
from fedwarden.triggers.spaces import Space
from fedwarden.triggers.trigger import Lead
from fedwarden.triggers.values import Values
from fedwarden.triggers.words import Words

with needs_extra("detector"):
    import torch

MOMENTUM = 0.85
"""What a saliency keeps at each step."""
_NEED = "A search for triggers needs the model's gradient in its inputs"


def searchable_space(clean: CleanSet) -> Space:
    """Raise `InputError` unless the model's gradient reaches its inputs."""
    space = _space_of(clean)
    with torch.inference_mode(False), torch.enable_grad():
        input_gradients(space, {}, clean.samples.take(slice(2)))
    return space


def _space_of(clean: CleanSet) -> Space:
    """That of the model's largest input, among its floats and the tokens that it embeds."""
    if not clean.classes:
        raise InputError("A search for triggers needs a task with one class for each sample.")
    samples = clean.samples
    names = list(samples.inputs) if isinstance(samples.inputs, dict) else [None]
    found = clean.runner.token_embedding(samples, names)
    sizes = {name: samples.column(name).size for name in names}
    floats = [name for name in names if samples.column(name).dtype.kind not in "iub"]
    largest = max(floats, key=sizes.__getitem__, default=None)
    if found and (not floats or sizes[found[0]] >= sizes[largest]):
        return Words(clean, *found)
    if floats:
        shape = samples.column(largest).shape[1:]
        return (Cells if len(shape) == 1 and shape[0] in COLUMNS else Values)(clean, largest)
    raise InputError(
        "A search for triggers needs an input of floats, or of tokens that the model gives to a "
        "torch.nn.Embedding."
    )


def advance(
    space: Space,
    leads: Sequence[Lead],
    models: Sequence[tuple[float, Arrays]],
    steps: int,
    batch: int,
    rng: np.random.Generator,
) -> list[Lead]:
    """Climb Σ c · margin(w) over the `models` (c, w), with `batch` samples a lead and step."""
    with torch.inference_mode(False), torch.enable_grad():
        loaded = [(factor, space.clean.runner.tensors(weights)) for factor, weights in models]
        for _ in range(steps):
            victims = [space.victims(lead.target, batch, rng) for lead in leads]
            edited = [space.explore(*pair, rng) for pair in zip(victims, leads, strict=True)]
            rows, targets = np.concatenate(victims), np.repeat([x.target for x in leads], batch)
            samples = replace(space.samples(rows, edited), targets=targets)
            gradients = sum(c * input_gradients(space, tensors, samples) for c, tensors in loaded)
            means = space.saliencies(np.asarray(gradients), rows).reshape(len(leads), batch, -1)
            leads = [
                replace(lead, saliency=(MOMENTUM * lead.saliency + unit(new)).astype(np.float32))
                for lead, new in zip(leads, means.mean(axis=1, dtype=float), strict=True)
            ]
    return list(leads)


def input_gradients(space: Space, tensors: Tensors, samples: Samples) -> Array:
    """Each sample's gradient of its target's margin. Use it with torch's gradients on."""
    clean, parts = space.clean, []
    for rows in samples.batches(1 / 3):  # A backward pass keeps every layer's activations.

        def climb(outputs: Outputs, rows: slice = rows) -> None:
            backward(margins(clean.objective.scores(outputs), samples.targets[rows]).sum())

        with space.tracking() as seen, needing(_NEED):
            clean.runner.forward(tensors, samples, rows, then=climb)
        if seen[0].grad is None:
            raise InputError(f"{_NEED}, and the model detaches them.")
        parts.append(finite(seen[0].grad))
    return np.concatenate(parts)
