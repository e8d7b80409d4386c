"""Sites that do no training, in a module that loads neither torch nor Flower.

`python -m benchmarks.sites ADDRESS NUMBER` is a worker.
"""

import sys

import numpy as np

EXAMPLES = 1500
_SMALL_MODEL = {"hidden": (64, 784), "bias": (64,), "output": (10, 64)}
_PERIOD = 65_521


def small_model() -> dict[str, np.ndarray]:
    """200 kB."""
    return {name: np.zeros(shape, np.float32) for name, shape in _SMALL_MODEL.items()}


def moved(weights: dict[str, np.ndarray], site: int, round_: int) -> dict[str, np.ndarray]:
    """The model plus a short stretch of noise, repeated: an update at the cost of a copy."""
    noise = (np.random.default_rng([site, round_]).random(_PERIOD, np.float32) - 0.5) / 100
    return {name: array + np.resize(noise, array.shape) for name, array in weights.items()}


if __name__ == "__main__":
    from fedwarden_worker import Worker

    address, number = sys.argv[1], int(sys.argv[2])
    Worker(
        address,
        lambda task: (moved(task.weights, number, task.round), EXAMPLES),
        client_id=f"worker-{number}",
        state_dir=None,
    ).run()
