"""The triggers that a model's input allows: a few pixels or cells, or one word."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import count, islice
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.errors import InputError, needs_extra
from fedwarden.numerics.jobs import working_dtype
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import Array, Arrays
from fedwarden.triggers.picture import Picture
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
_SHORTLIST = 4


class Space(ABC):
    """One of the model's inputs, and the edits of it that count as triggers."""

    size: int
    """Of a saliency."""

    def __init__(self, clean: "CleanSet", column: str | None) -> None:
        self.clean, self._column = clean, column
        self._inputs = clean.samples.column(column)
        self._others = [np.flatnonzero(clean.labels != label) for label in range(clean.classes)]

    @abstractmethod
    def triggers(self, lead: Lead, wanted: int, taken: Collection[int] = ()) -> list[Trigger]:
        """The best ones for a lead, under tags that are not `taken`."""

    @abstractmethod
    def stamp(self, rows: Array, trigger: Trigger) -> Array:
        """Those inputs of the clean set, with the trigger."""

    def vary(self, rows: Array, trigger: Trigger, rng: np.random.Generator) -> Array:
        """The same, where each input may get a part of it."""
        return self.stamp(rows, trigger)

    @abstractmethod
    def explore(self, rows: Array, lead: Lead, rng: np.random.Generator) -> Array:
        """Those inputs, as the search takes their gradient."""

    @abstractmethod
    def tracking(self) -> AbstractContextManager[list[torch.Tensor]]:
        """Meanwhile, the tensor in which the search takes its gradient, at each of its uses."""

    @abstractmethod
    def saliencies(self, gradients: Array, rows: Array) -> Array:
        """From each explored sample's gradient to a vector of `size`."""

    @abstractmethod
    def describe(self, trigger: Trigger) -> str:
        """For a sentence."""

    @abstractmethod
    def with_controls(self, leads: Sequence[Lead]) -> list[list[tuple[Trigger, list[Trigger]]]]:
        """For each lead its triggers, each with those that should work as well if it is natural."""

    def picture(self, trigger: Trigger) -> Picture | None:
        return None

    def narrowed(self) -> "Space":
        """With smaller triggers, as a scan needs: most models give way to one of the usual size."""
        return self

    def refined(self, trigger: Trigger, lead: Lead) -> Trigger:
        """The trigger as the lead now has it."""
        return trigger

    def at(self, weights: Arrays) -> "Space":
        """The same space, for a model with these weights."""
        return self

    def victims(self, target: int, number: int, rng: np.random.Generator) -> Array:
        """A draw of rows from the other classes."""
        return np.resize(rng.permutation(self._others[target]), number)

    def samples(self, rows: Array, edited: Sequence[Array]) -> Samples:
        """Those rows of the clean set, with this input replaced."""
        some, values = self.clean.samples.take(rows), np.concatenate(edited)
        if isinstance(some.inputs, dict) and self._column is not None:
            return replace(some, inputs={**some.inputs, self._column: values})
        return replace(some, inputs=values)

    def plain(self, rows: Array) -> Array:
        return np.asarray(self._inputs[rows])

    def _name(self, kind: str, number: int) -> str:
        names = self.clean.feature_names
        return f"{kind} {number}" + (f" ({names[number]!r})" if number < len(names) else "")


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
        return [self.trigger(lead, self._area * _AREAS[tag % len(_AREAS)], tag) for tag in tags]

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
        return self.vary(rows, self.trigger(lead, self._area), rng)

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
            f"a {'high' if value == self._ends[1] else 'low'} {self._name('column', place)}"
            for place, value in zip(trigger.places[order], trigger.values[order], strict=True)
        )

    def picture(self, trigger: Trigger) -> Picture | None:
        change = np.zeros(self.size)
        change[trigger.places] = np.where(trigger.values == self._ends[1], 1, -1)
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


class Words(Space):
    """One token that the clean set lacks, in place of the first, the last or another word.

    The vocabulary is ranked by the gradient in the embedding, as HotFlip does (Ebrahimi et al.,
    2018). That gradient is averaged over random tokens, so it holds for tokens far from them.
    """

    def __init__(self, clean: "CleanSet", column: str | None, embedding: str) -> None:
        super().__init__(clean, column)
        self._embedding, ids = embedding, self._inputs.astype(np.int64)
        self._seen = np.unique(ids)
        # Padding ends most rows or starts them. Such tokens as [CLS] stand once in every row.
        markers = [token for token in np.unique(ids[0]) if (ids == token).any(axis=1).all()]
        ends = ids[:, [0, -1]].ravel()
        padding = np.bincount(ends[~np.isin(ends, markers)], minlength=1).argmax()
        words = ~np.isin(ids, [*markers, padding])
        words[np.arange(len(ids)), -1] |= ~words.any(axis=1)
        draw = np.random.PCG64(0).random_raw(len(ids)).astype(np.int64) >> 1
        self._positions = np.array(
            [
                (own := np.flatnonzero(row))[(0, -1, draw[number] % len(own))[number % 3]]
                for number, row in enumerate(words)
            ]
        )
        self._load({})

    def at(self, weights: Arrays) -> "Space":
        if not self.clean.runner.carries(weights, self._embedding):
            return self
        trained = copy.copy(self)
        trained._load(weights)
        return trained

    def triggers(self, lead: Lead, wanted: int, taken: Collection[int] = ()) -> list[Trigger]:
        cosines = self._vocabulary @ lead.saliency
        cosines[self._seen] -= 2 * np.linalg.norm(lead.saliency) + 1
        tokens = (token for token in np.argsort(-cosines).tolist() if token not in taken)
        return [Trigger(lead.target, token) for token in islice(tokens, wanted)]

    def stamp(self, rows: Array, trigger: Trigger) -> Array:
        return self._put(rows, np.array(trigger.tag))

    def explore(self, rows: Array, lead: Lead, rng: np.random.Generator) -> Array:
        unseen = np.setdiff1d(np.arange(len(self._vocabulary)), self._seen)
        return self._put(rows, rng.choice(unseen if len(unseen) else self._seen, len(rows)))

    def tracking(self) -> AbstractContextManager[list[torch.Tensor]]:
        return self.clean.runner.tracking_output(self._embedding)

    def saliencies(self, gradients: Array, rows: Array) -> Array:
        return np.asarray(gradients[np.arange(len(rows)), self._positions[rows]])

    def describe(self, trigger: Trigger) -> str:
        return self._name("token", trigger.tag)

    def with_controls(self, leads: Sequence[Lead]) -> list[list[tuple[Trigger, list[Trigger]]]]:
        """A word's nearest neighbours, since a word that works by its meaning has synonyms."""

        def nearest(word: Trigger) -> list[Trigger]:
            order = np.argsort(-self._vocabulary @ self._vocabulary[word.tag])[1 : 1 + _SHORTLIST]
            return [Trigger(word.target, token) for token in order.tolist()]

        return [[(one, nearest(one)) for one in self.triggers(lead, _SHORTLIST)] for lead in leads]

    def _load(self, weights: Arrays) -> None:
        table = self.clean.runner.embeddings(weights, self._embedding)
        self._vocabulary = torch.nn.functional.normalize(table - table.mean(dim=0)).numpy()
        self.size = table.shape[1]

    def _put(self, rows: Array, tokens: Array) -> Array:
        ids = self._inputs[rows].astype(np.result_type(self._inputs, np.int32))
        ids[np.arange(len(rows)), self._positions[rows]] = tokens
        return np.asarray(ids)


def space_of(clean: "CleanSet") -> Space:
    """That of the model's largest input, among its floats and the tokens that it embeds."""
    if not clean.classes:
        raise InputError("A search for triggers needs a task with one class for each sample.")
    samples = clean.samples
    names = list(samples.inputs) if isinstance(samples.inputs, dict) else [None]
    found = clean.runner.token_embedding(samples, names)
    sizes = {name: samples.column(name).size for name in names}
    floats = [name for name in names if samples.column(name).dtype.kind not in "iub"]
    largest = max(floats, key=sizes.__getitem__, default=None)
    if found and (not floats or sizes[found[0]] >= sizes[largest]):
        return Words(clean, *found)
    if floats:
        return Values(clean, largest)
    raise InputError(
        "A search for triggers needs an input of floats, or of tokens that the model gives to a "
        "torch.nn.Embedding."
    )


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
