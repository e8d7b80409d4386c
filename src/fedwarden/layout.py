"""The role of each tensor of a model, which decides how it is scored and merged."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fedwarden.errors import InputError
from fedwarden.tensors import FLOAT_DTYPES, Array, Arrays

# Batch normalisation's statistics as PyTorch and Keras name them.
_VARIANCES = ("running_var", "moving_variance")
_STATISTICS = (*_VARIANCES, "running_mean", "moving_mean", "min_val", "max_val")
# The modules in which PyTorch keeps the ranges and scales of quantisation-aware training.
_OBSERVERS = ("activation_post_process", "weight_fake_quant")
_COUNTERS = ("num_batches_tracked", "n_averaged")


@dataclass(frozen=True)
class Layout:
    """Tensor names by role, sorted so that results do not depend on a mapping's order."""

    parameters: tuple[str, ...]
    buffers: tuple[str, ...]
    discrete: tuple[str, ...]
    """Integer and bool tensors, which are never scored."""
    unscored: tuple[str, ...] = ()
    """Float tensors that are counters, or hold an infinity as masks and unused observers do."""

    @classmethod
    def of(cls, base: Arrays, buffers: Collection[str] = ()) -> "Layout":
        parameters, statistics, discrete, unscored = [], [], [], []
        for name, array in sorted(base.items()):
            if array.dtype not in FLOAT_DTYPES:
                discrete.append(name)
            elif is_counter(name) or not _is_finite(array):
                if np.isnan(array).any():
                    raise InputError(f"Tensor {name!r} of the global model holds NaN.")
                unscored.append(name)
            elif name in buffers or _is_statistic(name):
                statistics.append(name)
            else:
                parameters.append(name)
        return cls(tuple(parameters), tuple(statistics), tuple(discrete), tuple(unscored))

    @property
    def floats(self) -> tuple[str, ...]:
        return self.parameters + self.buffers

    @property
    def not_averaged(self) -> tuple[str, ...]:
        """The tensors of which each element takes the updates' lower median."""
        return self.discrete + self.unscored

    @property
    def variances(self) -> tuple[str, ...]:
        """The buffers that cannot be negative."""
        return tuple(name for name in self.buffers if _ends_with(name, _VARIANCES))


def is_counter(name: str) -> bool:
    """Whether a tensor counts steps, whatever dtype a framework's arithmetic has left it in."""
    return _ends_with(name, _COUNTERS)


def _is_finite(array: Array) -> bool:
    """A finite sum of squares settles it at the speed of memory."""
    with np.errstate(all="ignore"):
        quick = array.itemsize >= 4 and array.flags.c_contiguous
        return bool((quick and np.isfinite(np.vdot(array, array))) or np.isfinite(array).all())


def _is_statistic(name: str) -> bool:
    return _ends_with(name, _STATISTICS) or any(part in name for part in _OBSERVERS)


def _ends_with(name: str, endings: tuple[str, ...]) -> bool:
    return name.removesuffix(":0").endswith(endings)
