"""Angles, distances and clipping, all from the Gram matrix of the updates."""

import numpy as np
from numpy.typing import ArrayLike

from fedwarden.tensors import Array


def ratio(numerator: ArrayLike, denominator: ArrayLike, default: float = 0.0) -> Array:
    """A quotient that is `default` wherever the denominator is not positive."""
    top, bottom = np.asarray(numerator, float), np.asarray(denominator, float)
    result = np.full(np.broadcast(top, bottom).shape, float(default))
    np.divide(top, bottom, out=result, where=bottom > 0)
    return result


def shares(weights: ArrayLike) -> Array:
    """Weights scaled to add up to 1, or all zero."""
    values = np.asarray(weights, float)
    return ratio(values, values[values != 0].sum())  # So a zero more or less changes no bit.


def norms(gram: Array) -> Array:
    return np.asarray(np.sqrt(gram.diagonal()))


def row_norms(rows: Array) -> Array:
    return np.asarray(np.sqrt(rows[:, None] @ rows[:, :, None]).reshape(-1))


def unit(vector: Array) -> Array:
    """The vector at norm 1, or all zero."""
    return ratio(vector, np.linalg.norm(vector))


def cosine_matrix(gram: Array) -> Array:
    """cos(uᵢ, uⱼ) for every pair. The cosine with a zero vector is 0."""
    return ratio(gram, np.outer(norms(gram), norms(gram)))


def squared_distances(gram: Array) -> Array:
    """‖uᵢ − uⱼ‖² for every pair."""
    squares = gram.diagonal()
    return np.asarray(np.maximum(squares[:, None] + squares[None, :] - 2 * gram, 0))


def distances_to(gram: Array, point: Array) -> Array:
    """‖uᵢ − v‖ for every i, where v = Σ pointⱼ uⱼ."""
    products = gram @ point
    return np.asarray(np.sqrt(np.maximum(gram.diagonal() - 2 * products + point @ products, 0)))


def clipping(l2_norms: Array, bound: ArrayLike) -> Array:
    """The factors min(1, bound / norm)."""
    return np.asarray(np.minimum(1, ratio(bound, l2_norms, default=1)))
