"""The checks of an update's values. Most use the statistics of the first pass over the round."""

from collections.abc import Callable
from functools import cache, partial

import ml_dtypes
import numpy as np

from fedwarden.layout import is_counter
from fedwarden.numerics.deltas import Deltas
from fedwarden.stored_weights import specs_of
from fedwarden.tensors import FLOAT_DTYPES, Array, cast_to
from fedwarden.verdicts import Reason

MAX_NORM = 1e15
"""How far one tensor may move. Much further, and float32 cannot hold the squares."""


def value_faults(deltas: Deltas) -> dict[int, Reason]:
    """The first fault of each update that has one, by row."""
    faults: dict[int, Reason] = {}
    for name, squares in deltas.stats.squares.items():
        for row in np.flatnonzero(~(squares <= MAX_NORM**2)).tolist():
            if row not in faults:
                faults[row] = _extreme(name, deltas.members[row][name], deltas.base[name].size)
    for name, minima in deltas.stats.minima.items():
        for row in np.flatnonzero(minima < 0).tolist():
            message = f"Tensor {name!r} holds a variance of {minima[row]:.3g}."
            faults.setdefault(row, Reason("negative_variance", message))
    near = cache(partial(_near_limit, deltas))
    for row in range(len(deltas)):
        if row not in faults and (fault := _unmeasured_fault(row, deltas, near)):
            faults[row] = fault
    return faults


def _unmeasured_fault(row: int, deltas: Deltas, near: Callable[[str], Array]) -> Reason | None:
    """Only unscored tensors, and those that may hold more than the model's dtype, are read."""
    member = deltas.members[row]
    for name in deltas.layout.unscored:
        values = member[name]
        changed = values[values != deltas.base[name]]
        if not (np.abs(changed.astype(float)) <= MAX_NORM).all():
            return _extreme(name, changed, values.size)
    specs = specs_of(member)
    for name, expected in deltas.base.items():
        sent, dtype = specs[name].dtype, expected.dtype
        in_doubt = sent != dtype and not _widens(sent, dtype) and near(name)[row]
        if in_doubt and not _fits(name, member[name], dtype):
            message = f"Tensor {name!r} holds {sent} values that the global model's {dtype} cannot."
            return Reason("wrong_dtype", message)
    return None


def _near_limit(deltas: Deltas, name: str) -> Array:
    """Which updates may exceed the tensor's dtype, given that no value moves beyond the norm."""
    if name not in deltas.stats.squares:
        return np.ones(len(deltas), bool)
    origin = deltas.base[name]
    room = _largest(origin.dtype) / 2 - float(np.abs(origin).max(initial=0))
    return deltas.norms([name]) > room


def _largest(dtype: np.dtype[np.generic]) -> float:
    return float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]


def _widens(sent: np.dtype[np.generic], dtype: np.dtype[np.generic]) -> bool:
    return {sent, dtype} <= FLOAT_DTYPES and sent.itemsize < dtype.itemsize


def _extreme(name: str, values: Array, size: int) -> Reason:
    if count := values.size - np.count_nonzero(np.isfinite(values)):
        message = f"Tensor {name!r} is NaN or infinite in {count} of its {size} values."
        return Reason("non_finite", message)
    return Reason(
        "too_large",
        f"Tensor {name!r} reaches {float(np.abs(values).max()):.3g} and is further than "
        f"{MAX_NORM:.0e} from the global model's.",
    )


def _fits(name: str, values: Array, dtype: np.dtype[np.generic]) -> bool:
    if values.size == 0:
        return True
    if dtype in FLOAT_DTYPES:
        return float(np.abs(values[np.isfinite(values)]).max(initial=0)) <= _largest(dtype)
    with np.errstate(invalid="ignore"):
        # Averaging leaves an integer a rounding error off, and clipping leaves a counter anywhere.
        slack = 0.5 if is_counter(name) else 1e-4
        return bool(np.allclose(cast_to(values, dtype), values.astype(float), 1e-6, slack))
