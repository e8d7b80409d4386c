"""Each hidden update's norms, and whether its integers are as small as the protocol needs."""

from collections.abc import Callable

import numpy as np

from fedwarden.numerics.geometry import ratio
from fedwarden.numerics.measuring import UpdateStats
from fedwarden.review.validation import MAX_NORM
from fedwarden.secure.opening import Opener
from fedwarden.secure.packing import NORM, PARTS
from fedwarden.secure.projections import GAIN, PROJECTIONS, Projections, own_counts
from fedwarden.tensors import Array
from fedwarden.verdicts import Reason

_LARGEST = 2**37
"""Of a projection: 90 standard deviations of an honest one. Values are then below 4 times this."""
_LEAST = NORM / 8
"""Of a norm. Smaller integers would need a coefficient that leaves the others no precision."""


def check(opener: Opener, seed_of: Callable[[str], bytes]) -> tuple[UpdateStats, dict[int, Reason]]:
    """The estimated norms and inner products, and the faults by row. No site can know the seeds.

    It sets the unit of what is faulty or zero to 0, so that no later result holds any of it.
    """
    count, packing = opener.units.shape[1], opener.packing
    squares: dict[str, Array] = {}
    gram, marks, faults = np.zeros((count, count)), np.arange(count), dict[int, Reason]()
    for index, (part, names) in enumerate(zip(PARTS, packing.parts, strict=True)):
        units, edges = opener.units[index], np.array(packing.edges(index))
        if not names:
            units[:] = 0
            continue
        found = opener.measure(Projections(np.frombuffer(seed_of(part), np.uint8), edges))
        whole = found[:, :PROJECTIONS] / np.sqrt(PROJECTIONS * GAIN)
        norms = np.linalg.norm(whole, axis=1)
        for row, largest in enumerate(np.abs(found).max(axis=1)):
            if fault := _fault(part, units[row], norms[row], largest):
                faults.setdefault(row, fault)
        units[list(faults)] = units[norms == 0] = 0
        shares = _shares(found[:, PROJECTIONS:], np.diff(edges))
        squares |= dict(zip(names, shares.T * (norms * units) ** 2, strict=True))
        if not index:
            gram = (scaled := whole * units[:, None]) @ scaled.T
            marks = np.unique(scaled, axis=0, return_inverse=True)[1].reshape(-1)
    return UpdateStats(gram, squares, {}, marks), faults


def _fault(part: str, unit: float, norm: float, largest: float) -> Reason | None:
    if not 0 <= unit < np.inf:
        return Reason("non_finite", f"The change of its {part} is NaN or infinite.")
    if largest >= _LARGEST or 0 < norm < _LEAST:
        return Reason(
            "bad_mask",
            f"Without their mask, its {part} are integers of the norm {norm:.2g}, where "
            f"{NORM:.2g} is due. The sealed seed is not the mask's, or a value is out of range.",
        )
    if norm and unit > MAX_NORM / norm:
        message = f"Its {part} are further than {MAX_NORM:.0e} from the global model's."
        return Reason("too_large", message)
    return None


def _shares(own: Array, sizes: Array) -> Array:
    """n x t: each tensor's share of the squared norm. Where none shows, they go by size."""
    counts = own_counts(sizes)
    squares = np.add.reduceat(own**2, np.cumsum(counts) - counts, axis=1)
    squares[~squares.any(axis=1)] = sizes
    return ratio(squares, squares.sum(axis=1, keepdims=True))
