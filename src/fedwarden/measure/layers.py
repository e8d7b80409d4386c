"""Whether two clients teach opposite things, and whether they do so on the same kind of inputs.

A layer's update is a sum of (error) ⊗ (input) over the client's samples. So its rows lie in the
span of the client's inputs, whatever the labels, and the labels decide its sign there. Both
figures are taken from a secret sample of a few weight matrices.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.measure.layer_sample import LAYERS, LayerSample
from fedwarden.numerics.deltas import bands
from fedwarden.numerics.geometry import ratio
from fedwarden.numerics.measurable import Measurable
from fedwarden.tensors import Array

RANK = 12
"""The directions that stand for the peers' inputs."""
_LEAST_INPUTS = 32
_POWER_ITERATIONS = 2


@dataclass(frozen=True)
class LayerComparison:
    """Of n updates with k peers. Both figures are means over the sampled layers."""

    cosines: Array
    """n x k, once what a client's mix of labels explains is removed."""
    unexplained: Array
    """n: the logarithm of the share of an update's energy that lies outside the other peers' main
    input directions. It is 0 if no layer is wide enough to tell."""
    samples: Sequence[LayerSample] = ()

    @classmethod
    def of(
        cls, deltas: Measurable, peers: Array, rng: np.random.Generator, key: bytes = b""
    ) -> "LayerComparison":
        """`peers` are rows of `deltas`."""
        cosines, unexplained, samples = [], [], []
        for name in _sampled_layers(deltas, peers, rng):
            samples.append(LayerSample.of(deltas, name, rng, key))
            layer = _Layer.of(samples[-1], peers, rng)
            parts = [layer.compare(np.arange(len(deltas))[band]) for band in bands(len(deltas))]
            cosines.append(np.vstack([part[0] for part in parts]))
            if layer.basis.size:
                unexplained.append(np.concatenate([part[1] for part in parts]))
        return cls(
            np.mean(cosines or [np.zeros((len(deltas), len(peers)))], axis=0),
            np.mean(unexplained or [np.zeros(len(deltas))], axis=0),
            samples,
        )


@dataclass(frozen=True)
class _Layer:
    sample: LayerSample
    peers: Array
    mean_input: Array
    centred: Array
    """The peers' updates, as `_centred` gives them."""
    basis: Array
    """inputs x 4 RANK: the main directions of all the peers' rows. Empty for a narrow layer."""
    subspaces: Array
    """In that basis: the main directions with each peer left out, and last with none left out."""

    @classmethod
    def of(cls, sample: LayerSample, peers: Array, rng: np.random.Generator) -> "_Layer":
        weights, biases = sample.read(peers)
        # A shift of the labels' mix moves each row by its bias's change times the mean input.
        mean_input = ratio(np.tensordot(biases, weights, 2), np.square(biases).sum())
        centred = _centred(weights, biases, mean_input)
        rows = weights.reshape(-1, weights.shape[2])
        rank = min(RANK, min(rows.shape) // 4)
        # Inputs of another kind need room to differ.
        if sample.deltas.base[sample.weight].ndim < 2 or sample.inputs < _LEAST_INPUTS or not rank:
            return cls(sample, peers, mean_input, centred, np.zeros(0), np.zeros(0))
        basis = principal_subspace(rows, 4 * RANK, rng)
        own = (reduced := weights @ basis).swapaxes(1, 2) @ reduced
        others = own.sum(axis=0) - np.concatenate([own, 0 * own[:1]])
        subspaces = np.linalg.eigh(others)[1][:, :, -rank:]
        return cls(sample, peers, mean_input, centred, basis, subspaces)

    def compare(self, rows: Array) -> tuple[Array, Array]:
        weights, biases = self.sample.read(rows)
        cosines = _centred(weights, biases, self.mean_input) @ self.centred.T
        if not self.basis.size:
            return cosines, np.zeros(0)
        left_out = np.where(np.isin(rows, self.peers), np.searchsorted(self.peers, rows), -1)
        explained = np.square(weights @ self.basis @ self.subspaces[left_out]).sum(axis=(1, 2))
        return cosines, np.log((1 - explained).clip(1e-4))


def _sampled_layers(deltas: Measurable, peers: Array, rng: np.random.Generator) -> list[str]:
    """A few of the weight matrices that the peers train, or of any tensors if there is none."""
    names = [name for name in deltas.layout.parameters if deltas.norms([name])[peers].any()]
    names = [name for name in names if deltas.base[name].ndim > 1] or names
    return [names[index] for index in rng.permutation(len(names))[:LAYERS]]


def _centred(weights: Array, biases: Array, mean_input: Array) -> Array:
    """Each update less what its bias's change explains, flat and at norm 1."""
    rest = (weights - biases[:, :, None] * mean_input).reshape(len(weights), -1)
    norms = np.linalg.norm(rest, axis=1, keepdims=True)
    return ratio(rest * (norms > 1e-4), norms).astype(np.float32)  # Less than that is rounding.


def principal_subspace(rows: Array, count: int, rng: np.random.Generator) -> Array:
    """Orthonormal columns, by the randomised range finder of Halko, Martinsson and Tropp (2011)."""
    basis = rng.standard_normal((rows.shape[1], count), np.float32)
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    return basis
