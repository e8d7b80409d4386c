"""Strategies that wrap a further one, such as those of central differential privacy."""

import inspect
import logging
import math
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedwarden import InputError, Ruling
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


def refuse_dp_around(guarded: object) -> None:
    """A wrapper leaves no mark on the strategy inside it, so it is sought among the callers."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        caller = frame.f_locals.get("self")
        if frame.f_code.co_name.startswith("configure_") and hasattr(caller, "noise_multiplier"):
            outer, ours = type(caller).__name__, type(guarded).__name__
            raise InputError(
                f"{outer} is around {ours}, so its noise would be sized for equal weights, which "
                f"a review changes, and its epsilon would be untrue. Put it inside {ours}."
            )


class CentralDP:
    """Flower's DP wrapper: it clips to C, and adds noise of zC/n for n equally weighted updates."""

    def __init__(self, wrapper: Any, allow_unaccounted: bool) -> None:
        if hasattr(wrapper, "server_side_noising"):  # DPFedAvgFixed and DPFedAvgAdaptive.
            raise InputError(
                f"{type(wrapper).__name__} does not fit a review: it resets every update's weight "
                "to 1, which undoes the verdicts. Use DifferentialPrivacyServerSideFixedClipping "
                "or one of its kin, which replace it in Flower."
            )
        if getattr(wrapper, "accountant", None) is not None:
            raise InputError(
                "A privacy accountant does not fit a review. It counts on a fixed number of "
                "equal weights, while a review drops and weighs each update by comparing it with "
                "the others, so its epsilon would be untrue. Leave out `accountant`, or train "
                "privately on the nodes."
            )
        self._wrapper, self._allow_unaccounted = wrapper, allow_unaccounted
        _log.warning(
            "fedwarden: under differential privacy, integer tensors and counters keep their "
            "values, and the noise grows with the largest weight. The verdicts have no noise."
        )

    @classmethod
    def of(cls, strategy: Any, *, allow_unaccounted: bool) -> "CentralDP | None":
        nested = [one for one in nested_strategies(strategy) if hasattr(one, "noise_multiplier")]
        found = [cls(one, allow_unaccounted) for one in nested]
        return found[0] if found else None

    def check_ruling(self, ruling: Ruling) -> None:
        """Refuse to merge by a ruling through which one node can move more than its own share.

        A policy compares the updates, so one of them can change every weight and the correction.
        The merge can then move by 2C, where the noise hides C times one weight.
        """
        compared = ruling.enforced and (ruling.policy != "none" or bool(ruling.correction))
        if compared and self._wrapper.noise_multiplier and not self._allow_unaccounted:
            raise InputError(
                f"The noise of {type(self._wrapper).__name__} would not give its epsilon: under "
                f"the policy {ruling.policy!r} one node can change every weight and the "
                "correction, and the noise hides only that node's own update. Add the noise on "
                "the nodes instead, with LocalDpMod or Opacus, whose guarantee a review keeps. "
                "For central noise with no formal guarantee, pass allow_unaccounted_dp=True."
            )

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
        shortfall = max(0, largest_weight**2 - wrapper.num_sampled_clients**-2)
        return float(wrapper.noise_multiplier * wrapper.clipping_norm * math.sqrt(shortfall))
