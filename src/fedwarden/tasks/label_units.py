"""A regression's errors in the units of its labels, which a table's schema has standardised."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fedwarden.tasks.evaluator import MetricsFunction
from fedwarden.tasks.metrics import of_values
from fedwarden.tasks.outputs import main_tensor


def with_label_units(scales: Sequence[float], own: MetricsFunction | None) -> MetricsFunction:
    """Metrics that replace `mae` and `rmse`, and then add the user's `own`."""

    def metrics(outputs: Any, targets: torch.Tensor) -> Mapping[str, Any]:
        predicted, true = (
            each.double().numpy(force=True).reshape(-1, len(scales)) * scales
            for each in (main_tensor(outputs), targets)
        )
        return {**of_values(predicted, true), **(own(outputs, targets) if own else {})}

    return metrics
