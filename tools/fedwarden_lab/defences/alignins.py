"""AlignIns (Xu, Zhang and Hu, CVPR 2025)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from fedwarden.numerics.geometry import ratio
from fedwarden.tensors import Array
from fedwarden_lab.defences.base import Defence, Merge, Round, average
from fedwarden_lab.defences.clipping import clipped, l2_norms


def sign_agreement(updates: Array, share: float) -> Array:
    """How often each update's largest values have the sign that most updates have there."""
    sizes, signs = np.abs(updates), np.sign(updates)
    largest = sizes >= np.quantile(sizes, 1 - share, axis=1, keepdims=True)
    return np.asarray(np.mean(signs == np.sign(signs.sum(axis=0)), axis=1, where=largest))


def deviations(values: Array) -> Array:
    """The distance from the median, in standard deviations."""
    return ratio(np.abs(values - np.median(values)), values.std())


@dataclass
class AlignIns(Defence):
    """Drops updates whose cosine with the model, or whose signs, stand out.

    The rest are clipped to the lower median of their norms, and averaged by their numbers of
    examples, as in the authors' code.
    """

    radius: PositiveFloat = 1.0
    share: Annotated[float, Field(gt=0, le=1)] = 0.3

    def decide(self, round_: Round) -> Merge:
        d, norms = self.server.network.layout.parameters, l2_norms(round_, self.server)
        updates = round_.updates[:, :d]
        figures = ratio(updates @ round_.weights[:d], norms), sign_agreement(updates, self.share)
        kept = np.maximum(*map(deviations, figures)) < self.radius
        bound = float(np.quantile(norms[kept], 0.5, method="lower")) if kept.any() else 0.0
        merged = average(clipped(round_, self.server, bound), round_.counts * kept)
        return Merge(merged, round_.only(~kept).clients)
