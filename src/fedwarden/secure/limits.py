"""How much of each update a round may measure."""

import numpy as np

from fedwarden.errors import LimitError
from fedwarden.measure.layer_sample import LAYERS, most_hidden_values
from fedwarden.measure.sketches import HIDDEN_SIGN_SAMPLE, WIDTH
from fedwarden.secure.packing import Packing
from fedwarden.secure.projections import PROJECTIONS, own_counts
from fedwarden.tensors import Arrays

VALUES_PER_MEASUREMENT = 100
_PROBES = 128
"""No clean set has more directions, with those of its suspected triggers."""


def most_measurements(base: Arrays, packing: Packing) -> int:
    """The most numbers that `hardened` opens of one update in one round."""
    sizes = np.array([base[name].size for name in packing.spans], int)
    norms = PROJECTIONS * sum(map(bool, packing.parts)) + int(own_counts(sizes).sum())
    layers = sorted(most_hidden_values(base[name]) for name in packing.layout.parameters)
    return norms + WIDTH + HIDDEN_SIGN_SAMPLE + sum(layers[-LAYERS:]) + _PROBES


def require_large_enough(base: Arrays, packing: Packing) -> None:
    if (count := most_measurements(base, packing)) * VALUES_PER_MEASUREMENT > packing.size:
        raise LimitError(
            f"The model is too small for secure aggregation. A round's review opens up to "
            f"{count:,} measurements of each update, which is more than 1% of its {packing.size:,} "
            "values. Protect the sites with differential privacy instead: set [worker.privacy] at "
            "each, and leave secure_aggregation off."
        )
