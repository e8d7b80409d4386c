"""Checking what a site's functions return, so that a mistake is named at the site."""

from collections.abc import Mapping
from typing import Any

from fedwarden.errors import InputError
from fedwarden.tensors import Array, as_arrays
from fedwarden.updates import count_fault
from fedwarden.wire.site_metrics import SiteReport, checked_metrics, checked_names


def check_train_result(result: object) -> tuple[dict[str, Array], int, dict[str, float]]:
    """The weights, the count and the metrics of a training function."""
    if not isinstance(result, tuple) or len(result) not in (2, 3):
        raise InputError(
            "The training function must return (weights, num_examples) or "
            f"(weights, num_examples, metrics); it returned {_kind(result)}."
        )
    metrics = result[2] if len(result) == 3 else {}
    return as_arrays(result[0]), *_count_and_metrics("training", result[1], metrics)


def check_evaluate_result(result: object) -> SiteReport:
    """The count and the metrics of an evaluation function, which withholds those that are None."""
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(
            "The evaluation function must return (num_examples, metrics); "
            f"it returned {_kind(result)}."
        )
    (count, metrics), withheld = result, []
    if isinstance(metrics, Mapping):
        withheld = [name for name, value in metrics.items() if value is None]
        checked_names(metrics, "The evaluation function's metrics")
        metrics = {name: value for name, value in metrics.items() if value is not None}
    count, metrics = _count_and_metrics("evaluation", count, metrics)
    return SiteReport(count, metrics, withheld=tuple(sorted(withheld)))


def _count_and_metrics(function: str, count: Any, metrics: object) -> tuple[int, dict[str, float]]:
    if fault := count_fault(count):
        raise InputError(f"The {function} function's {fault.message}")
    return int(count), checked_metrics(metrics, f"The {function} function's metrics")


def _kind(result: object) -> str:
    return f"{len(result)} values" if isinstance(result, tuple) else f"a {type(result).__name__}"
