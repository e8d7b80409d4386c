"""The middle values of every column of a block.

NumPy sorts a block one short column at a time. A sorting network does the same comparisons in
every column, so each of its steps is a minimum and a maximum of two whole rows.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from fedwarden.tensors import Array

# Beyond these, NumPy's sort is faster: a network has n log² n steps, each a call from Python.
_MAX_ROWS = 40
_MIN_COLUMNS = 1024


def middle_sum(block: Array, cut: int) -> Array:
    """Each column's sum without its `cut` lowest and `cut` highest values.

    `block` holds no NaN, and is overwritten.
    """
    n, columns = block.shape
    if n > _MAX_ROWS or columns < _MIN_COLUMNS:
        ordered = np.ascontiguousarray(block.T)
        ordered.sort()
        return np.asarray(ordered[:, cut : n - cut].sum(axis=1))
    rows, spare = list(block), np.empty_like(block[0])
    for low, high in selection_network(n, cut):
        np.minimum(rows[low], rows[high], out=spare)
        np.maximum(rows[low], rows[high], out=rows[high])
        rows[low], spare = spare, rows[low]
    total, *others = rows[cut : n - cut]
    for row in others:
        total += row
    return np.asarray(total)


@cache
def selection_network(n: int, cut: int) -> list[tuple[int, int]]:
    """A sorting network without the steps that only order the lows, the middle or the highs."""
    # Going backwards, a wire keeps its group until a needed step has touched it.
    groups = {wire: (wire >= cut) + (wire >= n - cut) for wire in range(n)}
    needed = []
    for low, high in reversed(list(_odd_even_merge_sort(n))):
        if low not in groups or groups[low] != groups.get(high):
            needed.append((low, high))
            groups.pop(low, None)
            groups.pop(high, None)
    return needed[::-1]


def _odd_even_merge_sort(n: int) -> Iterator[tuple[int, int]]:
    """Batcher's network: sorted runs of 1, 2, 4, ... wires are merged in pairs."""
    for level in range((n - 1).bit_length()):
        run = 1 << level
        for gap in (run >> shift for shift in range(level + 1)):
            for low in range(n - gap):
                same_pair = low // (2 * run) == (low + gap) // (2 * run)
                if same_pair and (low // gap) % 2 == (gap != run):
                    yield low, low + gap
