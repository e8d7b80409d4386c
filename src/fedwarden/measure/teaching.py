"""How far each update teaches each suspected trigger, as inner products with its probe."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.numerics.geometry import ratio
from fedwarden.numerics.measurable import Measurable
from fedwarden.tensors import Array
from fedwarden.triggers.trigger import Trigger

if TYPE_CHECKING:
    from fedwarden.triggers.probes import Probed
    from fedwarden.triggers.spaces import Space


@dataclass(frozen=True)
class Teaching:
    """Of n updates and k triggers."""

    space: "Space"
    """It describes a trigger."""
    triggers: Sequence[Trigger]
    cosines: Array
    """n x k, between an update and a trigger's direction."""
    natural: Array
    """n x k, the same with the direction of the trigger's class, in its own clean samples."""
    chance: float
    """The standard deviation of a cosine between random vectors of this size."""
    successes: Array
    """k: the share of other classes' samples that each trigger turns into its target."""

    @classmethod
    def of(cls, probed: "Probed", products: Array, deltas: Measurable) -> "Teaching":
        """`products` are those of the updates with the probes' directions."""
        first = probed.directions[0]
        cosines = np.nan_to_num(ratio(products, deltas.norms(first)[:, None]))
        chance = sum(map(len, first.values())) ** -0.5
        taught, natural = cosines[:, ::2], cosines[:, 1::2]
        return cls(probed.space, probed.triggers, taught, natural, chance, probed.successes)
