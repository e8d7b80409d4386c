"""The first pass over a round, taken a few updates at a time while the rest are on their way."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fedwarden.layout import Layout
from fedwarden.measure.sketches import sketch_sums
from fedwarden.numerics.deltas import Deltas
from fedwarden.numerics.engine import fastest
from fedwarden.numerics.executors import Executor
from fedwarden.numerics.jobs import BAND
from fedwarden.numerics.measurable import Sums
from fedwarden.numerics.measuring import UpdateStats
from fedwarden.tensors import Array, Arrays
from fedwarden.updates import Update, conform, first_of_each


@dataclass
class Arrivals:
    """What is known so far of a round of `count` updates. It keeps none of their tensors."""

    base: Arrays
    buffers: Collection[str]
    count: int
    executor: Executor | None
    secret: bytes
    sample_key: bytes | None
    """The policy's, given the `secret`."""
    given: int = 0
    """How many of the updates it has had."""
    _seen: set[str] = field(default_factory=set)
    _rows: dict[str, int] = field(default_factory=dict)
    _stats: list[UpdateStats] = field(default_factory=list)
    _sketched: list[Array] = field(default_factory=list)

    def measure(self, updates: Sequence[Update]) -> None:
        """Give it the round's updates in their order, and each once."""
        new = {k: one for k, one in first_of_each(updates).items() if k not in self._seen}
        self._seen.update(new)
        self.given += len(updates)
        sound = [one for one in (conform(x, self.base) for x in new.values()) if not one.fault]
        self._rows |= {one.client_id: row for row, one in enumerate(sound, len(self._rows))}
        if members := [one.weights for one in sound]:
            found = replace(self._empty, members=members).surveyed(sums=(sums := self._sums))
            self._stats.append(found.stats)
            self._sketched += [found.sums(sums)] if sums else []

    def surveyed(self, deltas: Deltas, client_ids: Sequence[str]) -> Deltas:
        """Those clients' updates, as after a first pass over them together."""
        rows = [self._rows[name] for name in client_ids]
        known = (self._sums, np.vstack(self._sketched)[rows]) if self._sums else None
        return replace(deltas, known_stats=UpdateStats.joined(self._stats, rows), known_sums=known)

    @cached_property
    def _sums(self) -> Sums | None:
        """As in one pass, a large round's sketches would take too much memory."""
        key = self.sample_key
        return sketch_sums(self._empty, key) if key and self.count <= BAND else None

    @cached_property
    def _empty(self) -> Deltas:
        layout = Layout.of(self.base, self.buffers)
        executor = self.executor or fastest(self.base, self.count)
        return Deltas(self.base, [], layout, executor=executor)
