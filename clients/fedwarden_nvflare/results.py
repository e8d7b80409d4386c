"""Reading a site's number of steps and its metrics as FLARE's own average does."""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from nvflare.apis.fl_constant import FLMetaKey
from nvflare.app_common.abstract.fl_model import FLModel

from fedwarden import InputError, Verdict
from fedwarden.tensors import Array, as_array


def steps(result: FLModel) -> float:
    """A site's weight: whatever reads as a positive, finite number, or else 1."""
    with suppress(TypeError, ValueError, OverflowError, RuntimeError):
        if 0 < (count := float(result.meta.get(FLMetaKey.NUM_STEPS_CURRENT_ROUND))) < math.inf:
            return count
    return 1.0


def mean_metrics(results: Mapping[str, FLModel], merged: Mapping[str, Verdict]) -> dict[str, Any]:
    """Each finite metric's mean over the merged sites, in the shape that most weight gave it."""
    reports: dict[str, dict[tuple[int, ...], list[tuple[Array, float]]]] = defaultdict(dict)
    for site, verdict in merged.items():
        for key, value in (results[site].metrics or {}).items():
            if (array := _numbers(value)) is not None:
                reports[key].setdefault(array.shape, []).append((array, verdict.weight))
    means = {}
    for key, shapes in reports.items():
        usual = max(shapes.values(), key=lambda pairs: sum(weight for _, weight in pairs))
        values, weights = zip(*usual, strict=True)
        mean = np.average(values, axis=0, weights=weights)
        means[key] = mean if mean.ndim else float(mean)
    return means


def _numbers(value: Any) -> Array | None:
    if isinstance(value, list | tuple):
        return None
    try:
        array = as_array(value).astype(float)
    except InputError:
        return None
    if not array.size or not np.isfinite(array).all():
        return None
    return array.reshape(()) if array.size == 1 else array
