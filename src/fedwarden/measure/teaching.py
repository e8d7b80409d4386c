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
    from fedwarden.triggers.probes import TriggerProbes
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
    def of(
        cls, probes: "TriggerProbes", triggers: Sequence[Trigger], deltas: Measurable
    ) -> "Teaching":
        products, successes, size = [], [], 1
        for batch in probes.batches(triggers):
            products.append(deltas.dot([one for x in batch for one in (x.direction, x.natural)]))
            successes += [probe.success for probe in batch]
            names, size = list(batch[0].direction), sum(map(len, batch[0].direction.values()))
        cosines = np.nan_to_num(ratio(np.hstack(products), deltas.norms(names)[:, None]))
        return cls(
            probes.space,
            triggers,
            cosines[:, ::2],
            cosines[:, 1::2],
            size**-0.5,
            np.array(successes),
        )
