"""A small matrix that stands for one layer's update: some of its outputs, by some of its inputs.

Where the updates are hidden, each row and each column is a signed sum of several. The rows still
lie in the span of the client's inputs, mixed alike, and no input can be read from them.
"""

import re
import zlib
from dataclasses import dataclass

import numpy as np

from fedwarden.numerics.geometry import ratio, row_norms
from fedwarden.numerics.measurable import Measurable, Sums
from fedwarden.tensors import Array, Arrays

LAYERS = 4
_ROWS, _COLUMNS = 16, 512
"""The size of the sample."""
_HIDDEN_COLUMNS = 32
_MIXED = (4, 32)
"""The most outputs in a hidden row, and inputs in a hidden column. A column has two at least."""


@dataclass(frozen=True)
class _Axis:
    """Some of a layer's outputs or inputs, and the row or column that each is added to."""

    units: Array
    signs: Array
    size: int

    @classmethod
    def drawn(cls, length: int, size: int, rng: np.random.Generator) -> "_Axis":
        """In rising order, in which they are read fastest."""
        units = np.sort(rng.choice(length, min(length, size), replace=False))
        return cls(units, np.ones(len(units)), len(units))

    @classmethod
    def mixed(cls, length: int, size: int, mixed: int, rng: np.random.Generator) -> "_Axis":
        units = rng.choice(length, min(length, size * mixed), replace=False)
        return cls(units, rng.choice([-1.0, 1.0], len(units)), size)

    @property
    def targets(self) -> Array:
        return np.arange(len(self.units)) % self.size


@dataclass(frozen=True)
class LayerSample:
    """The sums give the weights, row by row, and then each row's bias."""

    deltas: Measurable
    weight: str
    bias: str | None
    shape: tuple[int, int]
    inputs: int
    """How many of the layer's inputs are in its columns."""
    sums: Sums

    @classmethod
    def of(
        cls, deltas: Measurable, weight: str, rng: np.random.Generator, key: bytes = b""
    ) -> "LayerSample":
        """`key` fixes a hidden layer's mixes of inputs, so that no later round shows others."""
        tensor, bias = deltas.base[weight], _bias_name(weight)
        units = deltas.base[bias].shape if bias in deltas.layout.parameters else None
        # PyTorch puts a layer's outputs first, and Keras and Flax put them last.
        last = tensor.ndim > 1 and units == tensor.shape[-1:] != tensor.shape[:1]
        height = 1 if tensor.ndim < 2 else tensor.shape[-1 if last else 0]
        width = tensor.size // height
        if deltas.hidden:
            fixed = np.random.default_rng([int.from_bytes(key), zlib.crc32(ascii(weight).encode())])
            rows = _Axis.mixed(height, min(height, _ROWS), _MIXED[0], rng)
            columns = _Axis.mixed(width, _hidden_columns(width), _MIXED[1], fixed)
        else:
            rows = _Axis.drawn(height, _ROWS, rng)
            columns = _Axis.drawn(width, _COLUMNS * (1 if tensor.ndim > 1 else _ROWS), rng)
        strides, size = (1, height) if last else (width, 1), rows.size * columns.size
        places = {weight: np.add.outer(rows.units * strides[0], columns.units * strides[1]).ravel()}
        factors = [np.outer(rows.signs, columns.signs).ravel()]
        outputs = [np.add.outer(rows.targets * columns.size, columns.targets).ravel()]
        if has_bias := units == (height,):
            places[bias] = rows.units
            factors.append(rows.signs)
            outputs.append(size + rows.targets)
        sums = Sums(places, np.concatenate(factors), np.concatenate(outputs), size + rows.size)
        shape = rows.size, columns.size
        return cls(deltas, weight, bias if has_bias else None, shape, len(columns.units), sums)

    def read(self, rows: Array) -> tuple[Array, Array]:
        """Those updates' weights, each at norm 1, and their biases at the same scale."""
        found = self.deltas.take(rows.tolist()).sums(self.sums)
        weights, biases = np.split(found, [-self.shape[0]], axis=1)
        scales = ratio(1, row_norms(weights))[:, None]
        scaled = np.multiply(weights, scales, np.empty(weights.shape, np.float32))
        return scaled.reshape(len(rows), *self.shape), biases * scales

    def weights_of(self, direction: Arrays) -> Array:
        """The same sample of a direction's weights."""
        places, sums = self.sums.places[self.weight], self.sums
        values = np.pad(direction[self.weight][places], (0, len(sums.factors) - len(places)))
        return sums.fold(values)[: -self.shape[0]].reshape(self.shape)


def most_hidden_values(tensor: Array) -> int:
    """How many numbers the sample of a hidden layer can hold, whichever axis has its outputs."""
    heights = (tensor.shape[0], tensor.shape[-1]) if tensor.ndim > 1 and tensor.size else (1,)
    return max(min(h, _ROWS) * (_hidden_columns(tensor.size // h) + 1) for h in heights)


def _hidden_columns(width: int) -> int:
    return min(_HIDDEN_COLUMNS, max(1, width // 2))


def _bias_name(weight: str) -> str:
    """By PyTorch's, Keras's and Flax's names, or the next of a list of arrays."""
    if weight.isdecimal():
        return str(int(weight) + 1).zfill(len(weight))
    return re.sub(r"(weight|kernel)(?!.*(weight|kernel))", "bias", weight)
