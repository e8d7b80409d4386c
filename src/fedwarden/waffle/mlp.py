"""A small tanh network with one logistic output, in NumPy, so that a screen needs no torch."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from fedwarden.tensors import Array

LEARNING_RATE = 1e-3


def initial(widths: Sequence[int], rng: np.random.Generator) -> list[Array]:
    """Glorot-uniform layers, each (inputs + 1) x outputs: the last row is the bias."""
    layers = []
    for inputs, outputs in pairwise(widths):
        bound = np.sqrt(6 / (inputs + outputs))
        layer = rng.uniform(-bound, bound, (inputs + 1, outputs)).astype(np.float32)
        layer[-1] = 0
        layers.append(layer)
    return layers


def activations(layers: Sequence[Array], x: Array) -> list[Array]:
    """The input, each hidden layer's output, and last the probabilities, N x 1."""
    outputs = [x]
    for layer in layers[:-1]:
        outputs.append(np.tanh(outputs[-1] @ layer[:-1] + layer[-1]))
    logits = outputs[-1] @ layers[-1][:-1] + layers[-1][-1]
    return [*outputs, (1 + np.tanh(logits / 2)) / 2]


def gradients(layers: Sequence[Array], x: Array, y: Array) -> list[Array]:
    """The gradient of the mean binary cross-entropy."""
    *inputs, probabilities = activations(layers, x)
    error = (probabilities - y[:, np.newaxis]) / len(x)
    result = []
    for layer, below in zip(reversed(layers), reversed(inputs), strict=True):
        result.append(np.vstack([below.T @ error, error.sum(axis=0)]))
        error = error @ layer[:-1].T * (1 - below**2)
    return result[::-1]


def train(start: Sequence[Array], batches: Iterable[tuple[Array, Array]]) -> list[Array]:
    """Take one step of Adam for each batch."""
    layers = [layer.copy() for layer in start]
    means = [np.zeros_like(layer) for layer in layers]
    squares = [np.zeros_like(layer) for layer in layers]
    for step, (x, y) in enumerate(batches, 1):
        for i, gradient in enumerate(gradients(layers, x, y)):
            means[i] += 0.1 * (gradient - means[i])
            squares[i] += 0.001 * (gradient**2 - squares[i])
            deviation = np.sqrt(squares[i] / (1 - 0.999**step))
            layers[i] -= LEARNING_RATE / (1 - 0.9**step) * means[i] / (deviation + 1e-8)
    return layers
