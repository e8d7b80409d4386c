"""Probes for backdoors: the step of a client that gave clean samples some label."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.gradients import Gradients, flat_finite, probe_losses
from fedwarden.tasks.outputs import Outputs, main_tensor
from fedwarden.tensors import Array, Arrays

with needs_extra("detector"):
    import torch

_SIZES = np.array([24, 16, 32])
"""The samples in a true, a foreign and the swapped probe. Halved where a class has few."""
_AMPLE = 50
"""Clean samples a class, at which the probes together take as many as the clean set holds."""
_UNLIKE = 0.7
"""Wrong labels go to this share of the samples. The rest look like the label's own hard ones."""
_PADDING = 4


@dataclass(frozen=True)
class Probe:
    """Some rows of the clean set, all with one label."""

    rows: Array
    label: int
    padding: Array
    """Rows with no loss in the same batch. Batch normalisation cancels what all of one ask for."""


def choose_probes(
    clean: CleanSet,
    log_probabilities: Array,
    swap: tuple[int, int],
    rng: np.random.Generator,
    batch_statistics: bool,
) -> list[Probe]:
    """3C + 1 probes: the two halves of each class's true one, the foreign ones, and a swapped one.

    `log_probabilities` is N x C, from the global model. `swap` is a source class and a target
    class. Those may be alike, so their true probes have twice the samples.
    """
    labels, classes = clean.labels, range(clean.classes)
    share = np.clip(len(labels) / (_AMPLE * clean.classes), 0.5, 1)
    true, foreign, swapped = np.round(share * _SIZES).astype(int)
    padding = _PADDING * (batch_statistics or clean.runner.needs_batches)

    def own(label: int) -> Array:
        """Drawn by their errors, so that a few give the direction of all."""
        rows = np.flatnonzero(labels == label)
        urgency = np.expm1(log_probabilities[rows, label]) / rng.exponential(size=len(rows))
        size = 2 * true if label in swap else true
        return rng.permutation(rows[np.argsort(urgency, kind="stable")[:size]])

    def unlike(label: int, members: Array, size: int) -> Array:
        rows = np.flatnonzero(members)
        order = np.argsort(log_probabilities[rows, label], kind="stable")
        return rng.permutation(rows[order[: math.ceil(_UNLIKE * len(rows))]])[:size]

    owns, (source, target) = list(map(own, classes)), swap
    plan = [
        *((owns[label][half::2], label) for half in (0, 1) for label in classes),
        *((unlike(label, labels != label, foreign), label) for label in classes),
        (unlike(target, labels == source, swapped), target),
    ]
    return [Probe(*one, rng.integers(len(labels), size=padding)) for one in plan]


def probe_gradients(
    clean: CleanSet,
    weights: Arrays,
    probes: Sequence[Probe],
    places: Mapping[str, Array],
    batch_statistics: bool,
) -> Array:
    """A row for each probe: minus its gradient at those places of the flat tensors."""
    runner, sampled = clean.runner, []
    with torch.inference_mode(False), torch.enable_grad():
        tensors = runner.tensors(weights)
        backward = Gradients(clean, tensors, places, batch_statistics)
        index = {name: torch.from_numpy(at).to(runner.device) for name, at in places.items()}
        for probe in probes:
            rows = np.union1d(probe.rows, probe.padding)
            # A lone sample is given twice, since a model that squeezes would lose the batch's axis.
            rows = np.resize(rows, max(2, len(rows)))
            found = backward.of(rows, partial(_loss, clean, probe), places)
            # Of tied tensors, only one name has a gradient.
            parts = [found[n].take(at) if n in found else 0.0 * at for n, at in index.items()]
            sampled.append(torch.cat(parts))
    return -flat_finite(torch.stack(sampled)).reshape(len(probes), -1).astype(float)


def losses_as(clean: CleanSet, label: int, outputs: Outputs) -> torch.Tensor:
    """Each sample's loss, had all of them that label."""
    labels = torch.full((len(main_tensor(outputs)),), label, device=clean.runner.device)
    return probe_losses(clean, outputs, labels)


def _loss(clean: CleanSet, probe: Probe, rows: Array, outputs: Outputs) -> torch.Tensor:
    losses = losses_as(clean, probe.label, outputs)
    return losses @ torch.from_numpy(np.isin(rows, probe.rows)).to(losses)
