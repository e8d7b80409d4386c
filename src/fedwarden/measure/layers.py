"""Whether two clients teach opposite things, and whether they do so on the same kind of inputs.

A layer's update is a sum of (error) ⊗ (input) over the client's samples. So its rows lie in the
span of the client's inputs, whatever the labels, and the labels decide its sign there. Both
figures are taken from a secret sample of a few weight matrices.
"""

import re
from dataclasses import dataclass

import numpy as np

from fedwarden.numerics.deltas import Deltas, bands
from fedwarden.numerics.geometry import ratio
from fedwarden.tensors import Array

_LAYERS, _ROWS, _COLUMNS = 4, 16, 512
"""The size of the sample."""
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

    @classmethod
    def of(cls, deltas: Deltas, peers: Array, rng: np.random.Generator) -> "LayerComparison":
        """`peers` are rows of `deltas`."""
        cosines, unexplained = [], []
        for name in sampled_layers(deltas, peers, rng):
            layer = _Layer.of(deltas, name, peers, rng)
            parts = [layer.compare(np.arange(len(deltas))[band]) for band in bands(len(deltas))]
            cosines.append(np.vstack([part[0] for part in parts]))
            if layer.basis.size:
                unexplained.append(np.concatenate([part[1] for part in parts]))
        return cls(
            np.mean(cosines or [np.zeros((len(deltas), len(peers)))], axis=0),
            np.mean(unexplained or [np.zeros(len(deltas))], axis=0),
        )


@dataclass(frozen=True)
class LayerSample:
    """Some outputs and inputs of one layer."""

    deltas: Deltas
    weight: str
    places: Array
    """outputs x inputs, in the flat tensor."""
    bias: str | None
    outputs: Array

    @classmethod
    def of(cls, deltas: Deltas, weight: str, rng: np.random.Generator) -> "LayerSample":
        tensor, bias = deltas.base[weight], _bias_name(weight)
        units = deltas.base[bias].shape if bias in deltas.layout.parameters else None
        # PyTorch puts a layer's outputs first, and Keras and Flax put them last.
        last = tensor.ndim > 1 and units == tensor.shape[-1:] != tensor.shape[:1]
        height = 1 if tensor.ndim < 2 else tensor.shape[-1 if last else 0]
        width = tensor.size // height
        rows = rng.choice(height, min(height, _ROWS), replace=False)
        columns = rng.choice(width, min(width, _COLUMNS * _ROWS // len(rows)), replace=False)
        if tensor.ndim > 1:
            columns = columns[:_COLUMNS]
        places = rows[:, None] + height * columns if last else width * rows[:, None] + columns
        return cls(deltas, weight, places, bias if units == (height,) else None, rows)

    def read(self, rows: Array) -> tuple[Array, Array]:
        """Those updates' weights, each at norm 1, and their biases at the same scale."""
        some = self.deltas.take(rows.tolist())
        weights = _differences(some, self.weight, self.places)
        biases = _differences(some, self.bias, self.outputs) if self.bias else 0 * weights[:, :, 0]
        scales = ratio(1, np.linalg.norm(weights, axis=(1, 2)))[:, None]
        return (weights * scales[:, None]).astype(np.float32), biases * scales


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
    def of(cls, deltas: Deltas, name: str, peers: Array, rng: np.random.Generator) -> "_Layer":
        sample = LayerSample.of(deltas, name, rng)
        weights, biases = sample.read(peers)
        # A shift of the labels' mix moves each row by its bias's change times the mean input.
        mean_input = ratio(np.tensordot(biases, weights, 2), np.square(biases).sum())
        centred = _centred(weights, biases, mean_input)
        rows = weights.reshape(-1, weights.shape[2])
        rank = min(RANK, min(rows.shape) // 4)
        # Inputs of another kind need room to differ.
        if deltas.base[name].ndim < 2 or rows.shape[1] < _LEAST_INPUTS or not rank:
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


def sampled_layers(deltas: Deltas, peers: Array, rng: np.random.Generator) -> list[str]:
    """A few of the weight matrices that the peers train, or of any tensors if there is none."""
    names = [name for name in deltas.layout.parameters if deltas.norms([name])[peers].any()]
    names = [name for name in names if deltas.base[name].ndim > 1] or names
    return [names[index] for index in rng.permutation(len(names))[:_LAYERS]]


def _bias_name(weight: str) -> str:
    """By PyTorch's, Keras's and Flax's names, or the next of a list of arrays."""
    if weight.isdecimal():
        return str(int(weight) + 1).zfill(len(weight))
    return re.sub(r"(weight|kernel)(?!.*(weight|kernel))", "bias", weight)


def _differences(deltas: Deltas, name: str, places: Array) -> Array:
    rising, order = np.unique(places, return_inverse=True)
    values = deltas.sample({name: rising}) - deltas.base[name].reshape(-1)[rising].astype(float)
    return np.asarray(values[:, order.reshape(places.shape)])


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
