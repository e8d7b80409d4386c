"""A round's plain average, which the first pass forms, and the weighted sums that follow from it.

A plan leaves most weights in proportion to the plain shares p. So Σ cᵢuᵢ is a multiple of the
average, plus a sum over the few other updates, and only those are read again. A merge that had no
first pass adds up the same terms in the same order, and so gives the same bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fedwarden.layout import Layout
from fedwarden.numerics.jobs import BAND
from fedwarden.numerics.merging import Reweighted
from fedwarden.tensors import Array, Arrays

_MOST_SHRUNK = 16
"""Subtracting most of a term leaves its rounding error. An update that has lost more of its share
than this, as a rejected one has, must leave no such trace, so the sum is then formed anew."""
_ROUNDING = 1e-12


@dataclass
class Average:
    """Σ pᵢuᵢ of one round. `Deltas.surveyed` fills it in, and the round's merge uses it up."""

    members: Sequence[Arrays] = ()
    shares: Array | None = None
    """None if some of the round's updates cannot be in it."""
    tensors: Arrays = field(default_factory=dict)
    """Flat. Empty until it has been formed."""
    layout: Layout | None = None
    _sums: dict[bytes, Arrays] = field(default_factory=dict)

    def reweighted(self, members: Sequence[Arrays], coefficients: Array) -> Reweighted | None:
        """Σ cᵢuᵢ of those updates, in terms of the average of its own, if it should be."""
        wanted, shares = self._spread(members, coefficients), self.shares
        if wanted is None or shares is None or not shares.all():
            return None
        ratios = wanted / shares
        factor = float(np.sort(ratios)[len(ratios) // 2])
        changes = (wanted - factor * shares) * (np.abs(ratios - factor) > _ROUNDING * factor)
        found = Reweighted(shares, factor, changes)
        fits = len(shares) <= BAND or found.is_plain  # A `Reweighted` needs all rows in one job.
        return found if fits and (ratios * _MOST_SHRUNK > factor).all() else None

    def remember(self, members: Sequence[Arrays], coefficients: Array, tensors: Arrays) -> None:
        """Keep one more sum: the step that a policy has studied is the one that is merged."""
        if (wanted := self._spread(members, coefficients)) is not None:
            self._sums = {wanted.tobytes(): tensors}

    def recall(self, members: Sequence[Arrays], coefficients: Array) -> Arrays:
        """The tensors that were remembered of that sum."""
        wanted = self._spread(members, coefficients)
        return {} if wanted is None else self._sums.get(wanted.tobytes(), {})

    def _spread(self, members: Sequence[Arrays], coefficients: Array) -> Array | None:
        """The coefficient of each of its own members, unless there are others."""
        own = {id(member): row for row, member in enumerate(self.members)}
        rows = [own.get(id(member), -1) for member in members]
        if not rows or min(rows) < 0:
            return None
        return np.bincount(rows, coefficients, len(self.members))
