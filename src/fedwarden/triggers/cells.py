"""Triggers in a table's row."""

from collections.abc import Collection, Sequence
from itertools import combinations, islice
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.tensors import Array
from fedwarden.triggers.trigger import Lead, Trigger
from fedwarden.triggers.values import Values

if TYPE_CHECKING:
    from fedwarden.tasks.cleanset import CleanSet

COLUMNS = range(4, 201)
"""A row of any other width is searched as an image is."""
REACH = 6.0
"""In standard deviations of a column. A trigger that real rows could have would cost accuracy."""
SUPPORT = 0.5
"""Cohen's medium effect. From here the clean set itself ties a column to a class."""
_CONTROLS = 2
"""For each candidate."""


class Cells(Values):
    """Two extreme cells, which the clean set does not tie to the class.

    Cell 2j is a low value of column j, and cell 2j + 1 a high one.
    """

    has_natural_triggers = False

    def __init__(self, clean: "CleanSet", column: str | None) -> None:
        super().__init__(clean, column)
        deviations = self._inputs.std(axis=0)
        deviations[deviations == 0] = deviations.mean()
        # Whole numbers may be codes, which mean nothing beyond their range.
        ends = np.column_stack([self._inputs.min(axis=0), self._inputs.max(axis=0)]).ravel()
        whole = np.repeat((self._inputs % 1 == 0).all(axis=0), 2)
        means = np.repeat(self._mean, 2)
        self._cells = np.where(whole, ends, means + _both_ways(REACH * deviations))
        self._offsets = self._cells - means
        self._natural = [
            _both_ways(_effect_sizes(self._inputs, clean.labels == label)) >= SUPPORT
            for label in range(clean.classes)
        ]

    def triggers(self, lead: Lead, wanted: int, taken: Collection[int] = ()) -> list[Trigger]:
        """The most promising pairs, and then fixed ones that show how much sites differ anyway."""
        promise = np.repeat(lead.saliency, 2) * self._offsets
        fixed = np.random.default_rng(lead.target).permutation(len(promise))
        best, fixed = (x[~self._natural[lead.target][x]] for x in (np.argsort(-promise), fixed))
        best = best[: wanted + len(taken) + 2]
        pairs = sorted(combinations(best, 2), key=lambda pair: -promise[[*pair]].sum())
        found: dict[int, Trigger] = {}
        controls = list(zip(fixed[::2], fixed[1::2], strict=False))
        for some, number in (pairs, wanted), (controls, _CONTROLS * wanted):
            made = (self._pair(lead.target, *sorted(x)) for x in some if x[0] // 2 != x[1] // 2)
            new = (one for one in made if one.tag not in taken and one.tag not in found)
            found |= {one.tag: one for one in list(islice(new, number))}
        return list(found.values())

    def unrelated(self, triggers: Sequence[Trigger]) -> Array:
        """To teach that a high value means one class is to teach that a low one means another."""
        apart = [[{*a.places}.isdisjoint(b.places) for a in triggers] for b in triggers]
        return np.asarray(super().unrelated(triggers) & apart)

    def _pair(self, target: int, first: int, second: int) -> Trigger:
        cells = np.array([first, second])
        values = self._cells[cells].astype(np.float32)
        tag = int(first * 2 * self.size + second)
        return Trigger(target, tag, cells // 2, values, np.ones(2, np.float32))


def _both_ways(values: Array) -> Array:
    return np.outer(values, (-1, 1)).ravel()


def _effect_sizes(rows: Array, inside: Array) -> Array:
    """Cohen's d of each column, for those rows against the rest."""
    own, rest = rows[inside], rows[~inside]
    deviation = np.sqrt((own.var(axis=0) + rest.var(axis=0)) / 2).clip(1e-30)
    return np.asarray((own.mean(axis=0) - rest.mean(axis=0)) / deviation)
