"""Inner strategies that wrap a further one, such as those of central differential privacy."""

import logging
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedwarden import InputError
from fedwarden.tensors import Array, Arrays

_log = logging.getLogger("flwr")


def nested_strategies(strategy: Any) -> Iterator[Any]:
    """A strategy, the one that it wraps, and so on."""
    while strategy is not None:
        yield strategy
        strategy = getattr(strategy, "strategy", None)


def nested_attribute(strategy: Any, name: str, default: Any) -> Any:
    """An attribute of the outermost of the nested strategies that has it."""
    return next(
        (getattr(one, name) for one in nested_strategies(strategy) if hasattr(one, name)), default
    )


class CentralDP:
    """Flower's DP wrapper: it clips to C, and adds noise of zC/n for n equally weighted updates."""

    def __init__(self, wrapper: Any) -> None:
        if getattr(wrapper, "accountant", None) is not None:
            raise InputError(
                "A privacy accountant does not fit a review. It counts on a fixed number of "
                "equal weights, while a review drops and weighs each update by comparing it with "
                "the others, so its epsilon would be untrue. Leave out `accountant`, or train "
                "privately on the nodes."
            )
        self._wrapper = wrapper
        _log.warning(
            "fedwarden: under differential privacy, integer tensors and counters keep their "
            "values, and the noise grows with the largest weight. The verdicts have no noise."
        )

    @classmethod
    def of(cls, strategy: Any) -> "CentralDP | None":
        found = [one for one in nested_strategies(strategy) if hasattr(one, "noise_multiplier")]
        return cls(found[0]) if found else None

    def check(self, base: Arrays) -> None:
        """Refuse a model whose updates would have NaN for a norm, which Flower does not clip."""
        for name, array in base.items():
            if np.isinf(array).any():
                raise InputError(
                    f"Tensor {name!r} holds an infinity, with which Flower's differential privacy "
                    "clips no update. Leave it out of the arrays, or make it finite."
                )

    def with_nonzero_norm(self, update: dict[str, Array], base: Arrays) -> dict[str, Array]:
        """Flower divides by an update's norm, so one that is 0 is moved by a rounding error."""
        if not all(np.array_equal(update[name], array) for name, array in base.items()):
            return update
        return {name: np.asarray(np.nextafter(a + 1e-15, np.inf)) for name, a in update.items()}

    def missing_noise(self, largest_weight: float) -> float:
        """The deviation of the further noise that brings zC/n up to zC times that weight."""
        wrapper = self._wrapper
        norm = wrapper.clip_norm if hasattr(wrapper, "clip_norm") else wrapper.clipping_norm
        shortfall = max(0, largest_weight**2 - wrapper.num_sampled_clients**-2)
        return float(wrapper.noise_multiplier * norm * math.sqrt(shortfall))
