"""The checks of an update's values. They ride on the pass that measures the round."""

import ml_dtypes
import numpy as np

from fedwarden.layout import is_counter
from fedwarden.numerics.deltas import Deltas
from fedwarden.tensors import FLOAT_DTYPES, Array, cast_to
from fedwarden.verdicts import Reason

MAX_NORM = 1e15
"""How far one tensor may move. Much further, and float32 cannot hold the squares."""


def value_faults(deltas: Deltas) -> dict[int, Reason]:
    """The first fault of each update that has one, by row."""
    faults: dict[int, Reason] = {}
    for name, squares in deltas.measures.squares.items():
        for row in np.flatnonzero(~(squares <= MAX_NORM**2)).tolist():
            if row not in faults:
                faults[row] = _extreme(name, deltas.members[row][name], deltas.base[name].size)
    variances = deltas.layout.variances
    for row, member in enumerate(deltas.members):
        for name in variances:
            if row not in faults and (member[name] < 0).any():
                message = f"Tensor {name!r} holds a variance of {float(member[name].min()):.3g}."
                faults[row] = Reason("negative_variance", message)
        for name in deltas.layout.unscored:
            changed = member[name][member[name] != deltas.base[name]]
            if row not in faults and not (np.abs(changed.astype(float)) <= MAX_NORM).all():
                faults[row] = _extreme(name, changed, member[name].size)
        for name, expected in deltas.base.items():
            if row not in faults and not _fits(name, member[name], expected.dtype):
                faults[row] = Reason(
                    "wrong_dtype",
                    f"Tensor {name!r} holds {member[name].dtype} values that the global "
                    f"model's {expected.dtype} cannot.",
                )
    return faults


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
    if values.dtype == dtype or values.size == 0:
        return True
    if dtype in FLOAT_DTYPES:
        largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))
        return largest <= float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
    with np.errstate(invalid="ignore"):
        # Averaging leaves an integer a rounding error off, and clipping leaves a counter anywhere.
        slack = 0.5 if is_counter(name) else 1e-4
        return bool(np.allclose(cast_to(values, dtype), values.astype(float), 1e-6, slack))
