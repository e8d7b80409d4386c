"""Triggers in a text."""

import copy
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.tensors import Array, Arrays
from fedwarden.triggers.spaces import Space
from fedwarden.triggers.trigger import Lead, Trigger

with needs_extra("detector"):
    import torch

if TYPE_CHECKING:
    from fedwarden.tasks.cleanset import CleanSet

_SHORTLIST = 4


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
