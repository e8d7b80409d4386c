"""How much of each update lies along the gradients of clean samples with true and wrong labels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.measure.sketches import Sample
from fedwarden.numerics.deltas import Deltas
from fedwarden.numerics.geometry import ratio
from fedwarden.tensors import Array

if TYPE_CHECKING:
    from fedwarden.tasks.group_gradients import GroupGradients

_RIDGE = 0.01
"""Keeps the fit steady where two probes are nearly the same."""


@dataclass(frozen=True)
class Pushes:
    """Of n updates, with C true probes, C foreign ones and a swapped one."""

    products: Array
    """n x (2C + 1): the part of each update that only that probe explains."""
    leaks: Array
    """C x C: see `_readers`."""

    @classmethod
    def of(
        cls,
        probes: "GroupGradients",
        deltas: Deltas,
        log_probabilities: Array,
        swap: tuple[int, int],
        rng: np.random.Generator,
    ) -> "Pushes":
        from fedwarden.tasks.relabelled_gradients import choose_probes, probe_gradients

        clean, normalised = probes.clean, probes.batch_statistics
        sample = Sample(deltas, int(rng.integers(2**63)))
        chosen = choose_probes(clean, log_probabilities, swap, rng, normalised)
        steps = probe_gradients(clean, deltas.base, chosen, sample.places, normalised)
        readers, leaks = _readers(steps * sample.factors)
        readers *= sample.factors
        return cls(np.vstack([some @ readers.T for _, some in sample.differences()]), leaks)


def _readers(steps: Array) -> tuple[Array, Array]:
    """2C + 1 unit vectors, each along what a probe adds to the other true and foreign ones.

    Also C x C leaks: the squared push toward a class, for each unit of a true probe, that
    another draw of that probe's samples would give. The gap between its halves stands for that.
    """
    first, second, foreign = np.split(steps[:-1], 3)
    whole = np.vstack([first + second, foreign, steps[-1]])
    lengths = np.linalg.norm(whole, axis=1, keepdims=True)
    basis, rest = np.split(ratio(whole, lengths), [2 * len(foreign)])
    inverse = np.linalg.inv(basis @ basis.T + _RIDGE * np.eye(len(basis)))
    duals, overlaps, gains = inverse @ basis, rest @ basis.T, np.sqrt(inverse.diagonal())[:, None]
    left = 1 + _RIDGE - np.sum(overlaps @ inverse * overlaps, axis=1, keepdims=True)
    readers = np.vstack([duals / gains, (rest - overlaps @ duals) / np.sqrt(left)])
    gaps = gains[: len(foreign)] * ratio(first - second, lengths[: len(foreign)])
    return readers, np.square(gaps @ np.split(readers[:-1], 2)[1].T)
