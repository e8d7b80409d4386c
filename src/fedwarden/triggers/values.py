"""Triggers in an input of floats: a few pixels or cells, or a faint pattern."""

import copy
import math
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.numerics.jobs import working_dtype
from fedwarden.tensors import Array
from fedwarden.triggers.picture import Picture
from fedwarden.triggers.spaces import Space
from fedwarden.triggers.trigger import MAX_PLACES, Lead, Trigger, strongest

with needs_extra("detector"):
    import torch

if TYPE_CHECKING:
    from fedwarden.tasks.cleanset import CleanSet

AREA = 0.03
"""The share of an input that a trigger may cover in full. A wider one is fainter."""
DROPOUT = 0.3
"""The share of a trigger omitted from each sample, so that the search tries other places."""
_AREAS = (1, 1 / 2, 2)
"""Of a class's triggers, relative to `AREA`."""
_MAX_CHANNELS = 4
_NAMED_CELLS = 4


class Values(Space):
    """Pixels or cells, moved toward the least or the greatest value of the clean set."""

    def __init__(self, clean: "CleanSet", column: str | None) -> None:
        super().__init__(clean, column)
        self._inputs = self._inputs.astype(working_dtype(self._inputs), copy=False)
        self._shape, self.size = self._inputs.shape[1:], self._inputs[0].size
        self._mean = self._inputs.mean(axis=0, dtype=np.float32).ravel()
        self._ends = np.float32(self._inputs.min()), np.float32(self._inputs.max())
        thin = len(self._shape) > 1 and min(self._shape) <= _MAX_CHANNELS
        self._area = AREA
        self._channels = (int(np.argmin(self._shape)),) if thin else ()

    def triggers(self, lead: Lead, wanted: int, taken: Collection[int] = ()) -> list[Trigger]:
        tags = (next(t for t in count(k, len(_AREAS)) if t not in taken) for k in range(wanted))
        area = lead.area * self._area
        return [self.trigger(lead, area * _AREAS[tag % len(_AREAS)], tag) for tag in tags]

    def trigger(self, lead: Lead, area: float, tag: int = 0) -> Trigger:
        """Each place's opacity follows the square of what it promises, so peaks become patches."""
        values = np.where(lead.saliency > 0, *self._ends[::-1])
        promise = (lead.saliency * (values - self._mean)).reshape(self._shape)
        promise = promise.sum(axis=self._channels, keepdims=True)
        if promise.ndim > 1:
            promise += _blurred(promise)
        promise = np.broadcast_to(promise, self._shape).ravel()
        places = strongest(promise)
        places = places[promise[places] > 0]
        # Even a narrow table has room for a trigger in two cells.
        budget = min(max(area * self.size, 2 * area / self._area), MAX_PLACES / 4)
        opacities = _within(np.square(promise[places] / promise.max(initial=1e-30)), budget)
        return Trigger(lead.target, tag, places, values[places], opacities)

    def stamp(self, rows: Array, trigger: Trigger) -> Array:
        return self._blend(rows, trigger, trigger.opacities)

    def explore(self, rows: Array, lead: Lead, rng: np.random.Generator) -> Array:
        return self.vary(rows, self.trigger(lead, lead.area * self._area), rng)

    def vary(self, rows: Array, trigger: Trigger, rng: np.random.Generator) -> Array:
        shape = [1 if axis in self._channels else size for axis, size in enumerate(self._shape)]
        kept = np.broadcast_to(
            rng.random((len(rows), *shape)) >= DROPOUT, (len(rows), *self._shape)
        )
        return self._blend(
            rows, trigger, trigger.opacities * kept.reshape(len(rows), -1)[:, trigger.places]
        )

    def tracking(self) -> AbstractContextManager[list[torch.Tensor]]:
        return self.clean.runner.tracking_input(self._column)

    def saliencies(self, gradients: Array, rows: Array) -> Array:
        return gradients.reshape(len(rows), -1)

    def describe(self, trigger: Trigger) -> str:
        order = np.argsort(-trigger.opacities, kind="stable")
        order = order[trigger.opacities[order] >= trigger.opacities.max(initial=0) / 2]
        if len(self._shape) > 1 or len(order) > _NAMED_CELLS:
            return f"a pattern in {len(order) / self.size:.1%} of the input"
        return " with ".join(
            f"a {'high' if value > self._mean[place] else 'low'} {self._name('column', place)}"
            for place, value in zip(trigger.places[order], trigger.values[order], strict=True)
        )

    def picture(self, trigger: Trigger) -> Picture | None:
        change = np.zeros(self.size)
        change[trigger.places] = np.where(trigger.values > self._mean[trigger.places], 1, -1)
        change[trigger.places] *= trigger.opacities
        return Picture.of(change.reshape(self._shape))

    def with_controls(self, leads: Sequence[Lead]) -> list[list[tuple[Trigger, list[Trigger]]]]:
        """The other classes' triggers, and with two classes, the same class's in other places."""
        found = [self.trigger(lead, self._area) for lead in leads]
        pairs = []
        for lead, trigger in zip(leads, found, strict=True):
            controls = [one for one in found if one is not trigger]
            if len(leads) == 2:
                elsewhere = replace(lead, saliency=lead.saliency.copy())
                elsewhere.saliency[trigger.places[trigger.opacities > 0.5]] = 0
                controls.append(self.trigger(elsewhere, self._area, tag=1))
            pairs.append([(trigger, controls)])
        return pairs

    def narrowed(self) -> "Space":
        narrow = copy.copy(self)
        narrow._area = self._area / 3
        return narrow

    def refined(self, trigger: Trigger, lead: Lead) -> Trigger:
        return self.trigger(lead, self._area)

    def _blend(self, rows: Array, trigger: Trigger, opacities: Array) -> Array:
        flat = self._inputs[rows].reshape(len(rows), -1)
        flat[:, trigger.places] += opacities * (trigger.values - flat[:, trigger.places])
        return np.asarray(flat.reshape(len(rows), *self._shape))


def _within(shape: Array, budget: float) -> Array:
    """min(1, c · shape), for the c at which the squares add up to the budget."""
    squares = np.sort(np.square(shape, dtype=float))[::-1]
    full = np.arange(min(len(squares), math.ceil(budget)))
    rest = np.cumsum(squares[::-1])[::-1][full].clip(1e-60)
    scale = math.sqrt(((budget - full) / rest).max(initial=0))
    return np.asarray(np.minimum(1, scale * shape.astype(float)), np.float32)


def _blurred(plane: Array) -> Array:
    """The mean of each place and its neighbours."""
    for axis in np.flatnonzero(np.array(plane.shape) > 1):
        places = np.arange(plane.shape[axis])
        shifted = [plane.take(places + k, axis, mode="clip") for k in (-1, 0, 1)]
        plane = (shifted[0] + shifted[1] + shifted[2]) / 3
    return plane
