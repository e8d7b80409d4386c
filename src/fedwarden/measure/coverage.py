"""Whether the clean set's inputs are of the same kind as most clients'."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.measure.layer_sample import LayerSample
from fedwarden.measure.layers import RANK, principal_subspace, random_basis
from fedwarden.numerics.geometry import ratio
from fedwarden.tensors import Array

if TYPE_CHECKING:
    from fedwarden.tasks.group_gradients import GroupGradients

_LEAST_SHAPE = (8, 128)
"""Outputs and inputs. In a smaller layer the peers' subspace holds their own updates too well."""


def coverage_gap(
    probes: "GroupGradients", samples: Sequence[tuple[LayerSample, Array]], rng: np.random.Generator
) -> float:
    """How much more of the median update lies outside the clean set's subspace than the peers'.

    It is a logarithm, and a mean over the sampled layers. It is 0 if none is large enough to tell.
    """
    gaps = []
    for one, updates in samples:
        if one.weight not in probes.directions[0] or not _is_large(one):
            continue
        directions = np.array(list(map(one.weights_of, probes.directions)), float)
        directions = ratio(directions, np.linalg.norm(directions, axis=(1, 2), keepdims=True))
        outside, among = (_unexplained(updates, rows, rng) for rows in (directions, updates))
        gaps.append(np.median(outside - among))
    return float(np.mean(gaps or [0]))


def _is_large(sample: LayerSample) -> bool:
    return sample.shape[0] >= _LEAST_SHAPE[0] and sample.inputs >= _LEAST_SHAPE[1]


def _unexplained(updates: Array, others: Array, rng: np.random.Generator) -> Array:
    inputs = others.shape[2]
    basis = principal_subspace(others.reshape(-1, inputs), random_basis(inputs, RANK, rng))
    return np.asarray(np.log((1 - np.square(updates @ basis).sum(axis=(1, 2))).clip(1e-4)))
