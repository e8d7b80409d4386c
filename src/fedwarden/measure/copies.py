"""Updates that are far more alike than this federation's neighbours are.

The gap between two updates is 1 − their cosine. The sketches say whether any pair is worth
measuring, and in a large round which. Only a gap measured on all their values makes two updates
copies.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.measure.panel import cosines
from fedwarden.numerics.deltas import TILE
from fedwarden.numerics.geometry import ratio
from fedwarden.numerics.jobs import BAND, bands
from fedwarden.numerics.measurable import Measurable
from fedwarden.tensors import Array

_SEARCH = 4
"""Pairs whose sketches lie within this many times the limit are measured in full."""


@dataclass(frozen=True)
class Copies:
    """A relation in which every update is a copy of itself."""

    firsts: Array
    """For each update, the first row that holds the same bytes, which stands for it."""
    parts: Sequence[tuple[Array, Array, Array]] = ()
    """Some such rows, some others, and a matrix of which are copies. A row is in one at most."""

    @classmethod
    def none(cls, count: int) -> "Copies":
        return cls(np.arange(count))

    @classmethod
    def of(cls, deltas: Measurable, sketches: Array, limit: float) -> "Copies":
        """`limit` is the gap below which two updates are copies."""
        if not limit:
            return cls.none(len(deltas))
        firsts = np.arange(len(deltas))
        batches = [firsts]
        if len(deltas) > BAND:
            lengths = deltas.norms(deltas.layout.parameters)
            firsts = _firsts(deltas, sketches, lengths)
            distinct = np.unique(firsts[lengths > 0])
            directions = ratio(sketches[distinct], lengths[distinct, None])
            labels = _linked(directions, _SEARCH * limit)
            batches = [distinct[batch] for batch in _batches(labels)]
        parts = []
        for others in batches:
            for rows in (others[band] for band in bands(len(others), TILE)):
                alike = 1 - cosines(deltas, rows, others) < limit
                parts.append((rows, others, alike | (rows[:, None] == others)))
        return cls(firsts, parts)

    def count(self, among: Array | None = None) -> Array:
        """How many of each update's copies are among those."""
        sizes = np.bincount(self.firsts, among, len(self.firsts)).astype(int)
        counts = sizes.copy()
        for rows, others, alike in self.parts:
            counts[rows] = alike @ sizes[others]
        return np.asarray(counts[self.firsts])

    def most(self, values: Array) -> Array:
        """The greatest value among each update's copies, or 0 if that is greater."""
        own = np.zeros(len(self.firsts))
        np.maximum.at(own, self.firsts, values)
        greatest = own.copy()
        for rows, others, alike in self.parts:
            greatest[rows] = (alike * own[others]).max(axis=1)
        return np.asarray(greatest[self.firsts])


def may_hold_copies(deltas: Measurable, sketches: Array, limit: float) -> bool:
    """Whether the sketches put any two updates near a gap of `limit`."""
    lengths = deltas.norms(deltas.layout.parameters)
    directions = sketches[lengths > 0] / lengths[lengths > 0, None]
    return limit > 0 and next(_neighbours(directions, _SEARCH * limit), None) is not None


def _firsts(deltas: Measurable, sketches: Array, lengths: Array) -> Array:
    """A client could forge the hash alone, but not the secret sketch with it."""
    seen: dict[object, int] = {}
    marks = zip(deltas.stats.hashes.tolist(), map(np.ndarray.tobytes, sketches), strict=True)
    return np.array(
        [seen.setdefault(mark, row) if lengths[row] else row for row, mark in enumerate(marks)]
    )


def _neighbours(directions: Array, limit: float) -> Iterator[Array]:
    """Sets of rows, which together hold every pair whose sketched gap is below the limit.

    The sketches are of unit vectors, so half their squared distance estimates the gap without bias.
    """
    halves = np.square(directions).sum(axis=1) / 2
    for band in bands(len(directions)):
        closeness = directions[band] @ directions[: band.stop].T
        closeness -= halves[: band.stop]
        near = closeness > halves[band, None] - limit
        yield from map(np.flatnonzero, near[np.count_nonzero(near, axis=1) > 1])


def _linked(directions: Array, limit: float) -> Array:
    """A label for each row, which is shared along every chain of such pairs."""
    labels = np.arange(len(directions))
    for rows in _neighbours(directions, limit):
        if (label := labels[rows].min()) < labels[rows].max():
            labels[np.isin(labels, labels[rows])] = label
    return labels


def _batches(labels: Array) -> Iterator[list[int]]:
    """The rows that share a label, a few labels at a time."""
    batch: list[int] = []
    for label in np.flatnonzero(np.bincount(labels) > 1):
        batch += np.flatnonzero(labels == label).tolist()
        if len(batch) >= BAND:
            yield batch
            batch = []
    if batch:
        yield batch
