"""Non-negative least squares. SciPy has it too, but a review must run on NumPy and torch."""

import numpy as np

from fedwarden.tensors import Array


def nnls(gram: Array, target: Array) -> Array:
    """The x ≥ 0 that minimises ½ xᵀ·gram·x − target·x, by Lawson and Hanson's active sets.

    `gram` is positive definite, and small.
    """
    x, free = np.zeros(len(target)), np.zeros(len(target), bool)
    for _ in range(3 * len(target)):
        slopes = np.where(free, 0, target - gram @ x)
        if not slopes.max() > 1e-12 * np.abs(target).max():
            break
        free[slopes.argmax()] = True
        while (blocked := np.flatnonzero((best := _solve(gram, target, free)) < 0)).size:
            steps = x[blocked] / (x - best)[blocked]
            x += steps.min() * (best - x)
            free[blocked[steps.argmin()]] = False
        x = best
    return x


def _solve(gram: Array, target: Array, free: Array) -> Array:
    x = np.zeros(len(target))
    x[free] = np.linalg.solve(gram[np.ix_(free, free)], target[free])
    return x
