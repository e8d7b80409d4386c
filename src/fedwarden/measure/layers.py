"""Whether two clients teach opposite things, and whether they do so on the same kind of inputs.

A layer's update is a sum of (error) ⊗ (input) over the client's samples. So its rows lie in the
span of the client's inputs, whatever the labels, and the labels decide its sign there. Both
figures are taken from a secret sample of a few weight matrices.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.measure.layer_sample import LAYERS, LayerSample
from fedwarden.numerics.geometry import ratio, row_norms
from fedwarden.numerics.jobs import bands
from fedwarden.numerics.measurable import Measurable
from fedwarden.tensors import Array

RANK = 12
"""The directions that stand for the peers' inputs."""
_LEAST_INPUTS = 32
_POWER_ITERATIONS = 2
_SHIFT = 1e-13
"""Of the trace. It keeps a Gram matrix of low rank positive definite."""
_FOLDS = 16
"""As in cross-validation: a peer is compared with those of the other folds."""


@dataclass(frozen=True)
class LayerComparison:
    """Of n updates with k peers. Both figures are means over the sampled layers."""

    cosines: Array
    """n x k, once what a client's mix of labels explains is removed."""
    unexplained: Array
    """n: the logarithm of the share of an update's energy that lies outside the other peers' main
    input directions. It is 0 if no layer is wide enough to tell."""
    samples: Sequence[tuple[LayerSample, Array]] = ()
    """Each with the peers' weights there."""

    @classmethod
    def of(
        cls, deltas: Measurable, peers: Array, rng: np.random.Generator, key: bytes = b""
    ) -> "LayerComparison":
        """`peers` are rows of `deltas`."""
        samples, starts = [], []
        for name in _sampled_layers(deltas, peers, rng):
            samples.append(sample := LayerSample.of(deltas, name, rng, key))
            starts.append(random_basis(sample.shape[1], 4 * RANK * bool(_rank(sample, peers)), rng))
        layers = zip(samples, starts, strict=True)
        found = list(deltas.threads.map(lambda layer: _compared(*layer, peers), layers))
        cosines = [one.cosines for one in found]
        unexplained = [one.unexplained for one in found if one.unexplained.size]
        return cls(
            np.mean(cosines or [np.zeros((len(deltas), len(peers)))], axis=0),
            np.mean(unexplained or [np.zeros(len(deltas))], axis=0),
            [sample for one in found for sample in one.samples],
        )


def _compared(sample: LayerSample, start: Array, peers: Array) -> LayerComparison:
    """Of one layer. If it is too narrow to tell, `unexplained` is empty."""
    weights, biases = sample.read(peers)
    # A shift of the labels' mix moves each row by its bias's change times the mean input.
    mean_input = ratio(np.tensordot(biases, weights, 2), np.square(biases).sum())
    centred = _centred(weights, biases, mean_input)
    n, rank = len(sample.deltas), _rank(sample, peers)
    cosines, explained = np.zeros((n, len(peers)), np.float32), np.zeros(n, np.float32)
    cosines[peers] = centred @ centred.T
    if rank:
        basis = principal_subspace(weights.reshape(-1, weights.shape[2]), start)
        reduced, folds = weights @ basis, min(len(peers), _FOLDS)
        own = np.array([_scatter(reduced[fold::folds]) for fold in range(folds)])
        subspaces = _main_directions(own.sum(axis=0) - own, rank)
        explained[peers] = _energy(reduced @ subspaces[np.arange(len(peers)) % folds])
    others = np.delete(np.arange(n), peers)
    for rows in (others[band] for band in bands(len(others))):
        theirs, biases = sample.read(rows)
        cosines[rows] = _centred(theirs, biases, mean_input) @ centred.T
        if rank:
            explained[rows] = _energy(theirs @ basis @ _main_directions(own.sum(axis=0), rank))
    unexplained = np.log((1 - explained).clip(1e-4)) if rank else np.zeros(0)
    return LayerComparison(cosines, unexplained, [(sample, weights)])


def _rank(sample: LayerSample, peers: Array) -> int:
    """It is 0 for a narrow layer, since inputs of another kind need room to differ."""
    height, width = sample.shape
    wide = sample.deltas.base[sample.weight].ndim > 1 and sample.inputs >= _LEAST_INPUTS
    return min(RANK, min(len(peers) * height, width) // 4) * wide


def _scatter(updates: Array) -> Array:
    rows = updates.reshape(-1, updates.shape[2])
    return np.asarray(rows.T @ rows)


def _main_directions(scatter: Array, rank: int) -> Array:
    return np.linalg.eigh(scatter)[1][..., -rank:]


def _energy(updates: Array) -> Array:
    return np.asarray(np.square(updates).sum(axis=(1, 2)))


def _sampled_layers(deltas: Measurable, peers: Array, rng: np.random.Generator) -> list[str]:
    """A few of the weight matrices that the peers train, or of any tensors if there is none."""
    names = [name for name in deltas.layout.parameters if deltas.norms([name])[peers].any()]
    names = [name for name in names if deltas.base[name].ndim > 1] or names
    return [names[index] for index in rng.permutation(len(names))[:LAYERS]]


def _centred(weights: Array, biases: Array, mean_input: Array) -> Array:
    """Each update less what its bias's change explains, flat and at norm 1."""
    shifts = biases.astype(np.float32)[:, :, None] * mean_input.astype(np.float32)
    rest = np.subtract(weights, shifts, shifts).reshape(len(weights), -1)
    norms = row_norms(rest)
    rest *= ratio(norms > 1e-4, norms).astype(np.float32)[:, None]  # Less than that is rounding.
    return rest


def random_basis(inputs: int, count: int, rng: np.random.Generator) -> Array:
    return rng.standard_normal((inputs, count), np.float32)


def principal_subspace(rows: Array, basis: Array) -> Array:
    """Orthonormal columns, by the randomised range finder of Halko, Martinsson and Tropp (2011).

    It starts from a `random_basis`.
    """
    for _ in range(_POWER_ITERATIONS):
        basis = _orthonormal(rows.T @ (rows @ basis))
    return basis


def _orthonormal(columns: Array) -> Array:
    """The same span, by shifted Cholesky QR, which is all matrix products.

    A direction that is no more than float32's rounding comes out shorter than 1.
    """
    exact = columns.astype(float)
    gram = exact.T @ exact
    gram += np.eye(len(gram)) * (_SHIFT * gram.trace() or 1)
    return np.asarray(exact @ np.linalg.inv(np.linalg.cholesky(gram)).T, columns.dtype)
