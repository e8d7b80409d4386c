"""The role of each tensor of a model, which decides how it is scored and merged."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fedwarden.errors import InputError
from fedwarden.tensors import FLOAT_DTYPES, Arrays

# Batch normalisation's statistics as PyTorch and Keras name them.
_VARIANCES = ("running_var", "moving_variance")
_STATISTICS = (*_VARIANCES, "running_mean", "moving_mean")


@dataclass(frozen=True)
class Layout:
    """Tensor names by role, sorted so that results do not depend on a mapping's order.

    A float tensor in none of the groups holds an infinity in the global model, as attention
    masks do. It is a constant: never scored, and kept as it is.
    """

    parameters: tuple[str, ...]
    buffers: tuple[str, ...]
    discrete: tuple[str, ...]
    """Integer and bool tensors, which are never scored."""

    @classmethod
    def of(cls, base: Arrays, buffers: Collection[str] = ()) -> "Layout":
        parameters, statistics, discrete = [], [], []
        for name, array in sorted(base.items()):
            if array.dtype not in FLOAT_DTYPES:
                discrete.append(name)
            elif not np.isfinite(array).all():
                if np.isnan(array).any():
                    raise InputError(f"Tensor {name!r} of the global model holds NaN.")
            elif name in buffers or _ends_with(name, _STATISTICS):
                statistics.append(name)
            else:
                parameters.append(name)
        return cls(tuple(parameters), tuple(statistics), tuple(discrete))

    @property
    def floats(self) -> tuple[str, ...]:
        return self.parameters + self.buffers

    @property
    def variances(self) -> tuple[str, ...]:
        """The buffers that cannot be negative."""
        return tuple(name for name in self.buffers if _ends_with(name, _VARIANCES))


def _ends_with(name: str, endings: tuple[str, ...]) -> bool:
    return name.removesuffix(":0").endswith(endings)
