"""The built-in trainer's hyperparameters: the site's own, unless the round's `config` sets them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fedwarden.config.options import check_range

_COUNTS = ("epochs", "batch_size")
_OPTIMIZER = {"learning_rate": "lr", "momentum": "momentum", "weight_decay": "weight_decay"}
KEYS = (*_COUNTS, "proximal_mu", *_OPTIMIZER)
"""The keys of a `config` that the built-in trainer reads."""


@dataclass(frozen=True)
class Hyperparameters:
    epochs: int
    batch_size: int
    proximal_mu: float
    optimizer: Mapping[str, float] = field(default_factory=dict)
    """What to change in the optimizer, under torch's names."""

    def __post_init__(self) -> None:
        for key in (*_COUNTS, "proximal_mu"):
            _check(key, key, getattr(self, key))

    def overridden_by(self, config: Mapping[str, Any]) -> "Hyperparameters":
        """With the values that the round sets. Other keys are for other trainers."""
        given = {key: config[key] for key in KEYS if key in config}
        for key, value in given.items():
            _check(f"task_config.{key}", key, value)
        optimizer = {name: given.pop(key) for key, name in _OPTIMIZER.items() if key in given}
        return replace(self, **given, optimizer=optimizer)


def _check(name: str, key: str, value: Any) -> None:
    whole = key in _COUNTS
    check_range(name, value, int(whole), 1 if key == "momentum" else math.inf, whole=whole)
