"""The built-in trainer's hyperparameters: the site's own, unless the round's `config` sets them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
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

    def within(
        self, own: "Hyperparameters", rows: int, min_rows: int, group: Mapping[str, Any]
    ) -> "Hyperparameters":
        """Without those of a round's values that would let an update rest on a few rows.

        A batch is no smaller than `min_rows`, unless the site's `own` is. And each step forgets
        the share lr × (weight decay + μ) of the steps before it, so an update rests on about
        batch / share rows. If a round makes that too few, the site's own three values hold.

        Args:
            group: The optimizer's own values.
        """
        size = max(self.batch_size, min(own.batch_size, min_rows))
        smallest = min(end - start for start, end in pairwise([0, *batch_cuts(rows, size), rows]))
        values = {**group, **self.optimizer}
        share = float(values.get("lr", 0)) * (values.get("weight_decay", 0) + self.proximal_mu)
        if smallest >= min_rows * min(share, 1):
            return replace(self, batch_size=size)
        rest = {k: v for k, v in self.optimizer.items() if k not in ("lr", "weight_decay")}
        return replace(self, batch_size=size, proximal_mu=own.proximal_mu, optimizer=rest)


def batch_cuts(rows: int, batch_size: int) -> list[int]:
    """A last batch of one sample joins the one before, as batch normalisation needs two."""
    return list(range(batch_size, rows - 1, batch_size))


def _check(name: str, key: str, value: Any) -> None:
    whole = key in _COUNTS
    check_range(name, value, int(whole), 1 if key == "momentum" else math.inf, whole=whole)
