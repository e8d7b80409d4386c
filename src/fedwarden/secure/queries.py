"""The linear functions that the detector asks for. Each server applies them to its own shares.

Fields are integer arrays, so both find the same modulo 2⁶⁴. An answer is some rows at a time, of
`size` numbers for each update.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from fedwarden.numerics.jobs import blocks
from fedwarden.secure.projections import Projections
from fedwarden.secure.shares import Share, in_ring, in_turns
from fedwarden.tensors import Array

_MERGED_VALUES = 1 << 16


@dataclass(frozen=True)
class SparseSums:
    """Each output adds up the values at its places, times their factors. The places rise."""

    kind: ClassVar[str] = "sums"
    places: Array
    factors: Array
    outputs: Array

    @property
    def size(self) -> int:
        return int(self.outputs.max(initial=-1)) + 1

    def answer(self, shares: Sequence[Share]) -> Iterator[Array]:
        factors, size = in_ring(self.factors), self.size
        for share in shares:
            sums = np.zeros(size, np.uint64)
            np.add.at(sums, self.outputs, share.at(self.places) * factors)
            yield sums


@dataclass(frozen=True)
class Products:
    """Inner products with k vectors, whose values stand for some ranges, one after another."""

    kind: ClassVar[str] = "products"
    spans: Array
    vectors: Array

    @property
    def size(self) -> int:
        return len(self.vectors)

    def answer(self, shares: Sequence[Share]) -> Iterator[Array]:
        for some in in_turns(shares, self.vectors.size):
            products, column = np.zeros((len(some), self.size), np.uint64), 0
            for block in (part for a, b in self.spans.tolist() for part in blocks(a, b, 1 << 13)):
                columns = slice(column, column := column + block.stop - block.start)
                vectors = in_ring(self.vectors[:, columns])
                products += [np.einsum("kd,d->k", vectors, share.read(block)) for share in some]
            yield products


@dataclass(frozen=True)
class Merge:
    """The weighted sum over the updates. Each range between two edges has its row of coefficients.

    Its answer is a single vector, some values at a time.
    """

    kind: ClassVar[str] = "merge"
    edges: Array
    coefficients: Array

    def answer(self, shares: Sequence[Share]) -> Iterator[Array]:
        edges, term = self.edges.tolist(), np.empty(_MERGED_VALUES, np.uint64)
        for start, stop, row in zip(edges, edges[1:], in_ring(self.coefficients), strict=False):
            for block in blocks(start, stop, _MERGED_VALUES):
                total = np.zeros(block.stop - block.start, np.uint64)
                for at in np.flatnonzero(row).tolist():
                    total += np.multiply(shares[at].read(block), row[at], term[: len(total)])
                yield total


Measurement: TypeAlias = Projections | SparseSums | Products
Query: TypeAlias = Measurement | Merge
QUERIES: dict[str, type[Query]] = {
    each.kind: each for each in (Projections, SparseSums, Products, Merge)
}


def answer_size(query: Query, updates: int) -> int:
    return int(query.edges[-1]) if isinstance(query, Merge) else updates * query.size


def joined(pieces: Iterable[Array], size: int) -> Array:
    """An answer in one flat array, without holding its pieces."""
    values, at = np.empty(size, np.uint64), 0
    for piece in pieces:
        values[at : (at := at + piece.size)] = piece.reshape(-1)
    return values
