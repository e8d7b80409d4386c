"""Whether the same inputs go with the same labels in two tables, from their correlations."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from fedwarden.data.statistics.column_differences import MIN_COMPARED_ROWS
from fedwarden.data.statistics.summary import TableSummary
from fedwarden.data.texts import folded
from fedwarden.tensors import Array

_MIN_CORRELATION = 0.25
_MIN_Z_SCORE = 3.0
_MIN_SUPPORT = 1.645
"""In standard errors, at the table whose evidence is the weaker: one-sided, p < 0.05."""


def label_agreement(first: TableSummary, second: TableSummary, without: Collection[str]) -> float:
    """The cosine between a and b, the two tables' correlations of their inputs with their labels.

    It is below 0 where the same inputs go with opposite labels, and 0 where the evidence is weak
    or could be chance. Differently encoded columns mislead it, so name them in `without`.
    """
    a, b, weights = _shared(first, second, without)
    if not (a.any() and b.any()):
        return 0.0
    product, sizes = weights @ (a * b), np.sqrt([weights @ a**2, weights @ b**2])
    # How a linear score fitted to one table would correlate with the other's labels, were the
    # inputs independent. Inputs that repeat each other inflate it, and cannot inflate the support.
    transfer = abs(np.mean(product / sizes))
    weaker, stronger = sorted(
        np.sign(product) * np.array([_support(a, b, second), _support(b, a, first)])
    )
    sure = min(stronger, transfer * np.sqrt(min(first.rows, second.rows))) > _MIN_Z_SCORE
    clear = sure and transfer > _MIN_CORRELATION and weaker > _MIN_SUPPORT
    return float(product / sizes.prod()) if clear else 0.0


def support(source: TableSummary, witness: TableSummary, without: Collection[str]) -> float:
    """By how many standard errors the witness's correlations have the signs of the source's."""
    a, b, _ = _shared(source, witness, without)
    return _support(a, b, witness) if a.any() else 0.0


def _support(a: Array, b: Array, witness: TableSummary) -> float:
    """A weighted mean of correlations, whose error is at most 1/√n however the inputs relate."""
    return float((a * np.abs(a)) @ b / (a @ a) * np.sqrt(witness.rows))


def _shared(
    first: TableSummary, second: TableSummary, without: Collection[str]
) -> tuple[Array, Array, Array]:
    """The correlations that both tables tell, and weights by which none is counted twice."""
    ours, theirs = (
        {
            (column.name, folded(each.code), folded(each.target)): each.correlation
            for column in table.inputs
            for each in column.associations
            if column.name not in without and table.rows >= MIN_COMPARED_ROWS
        }
        for table in (first, second)
    )
    keys = sorted(ours.keys() & theirs.keys())
    targets = len({target for _, _, target in keys})
    codes = Counter(name for name, _ in {key[:2] for key in keys})
    # The last of a column's categories follows from the others.
    weights = [max(1, codes[name] - 1) / codes[name] / targets for name, _, _ in keys]
    return np.array([ours[k] for k in keys]), np.array([theirs[k] for k in keys]), np.array(weights)
