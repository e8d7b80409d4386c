"""The robust learning rate (Ozdayi, Kantarcioglu and Gel, AAAI 2021)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from fedwarden_lab.defences.base import Defence, Merge, Round, average


@dataclass
class RobustLearningRate(Defence):
    """Reverses the mean update in each weight on whose sign too few clients agree."""

    threshold: Annotated[float, Field(ge=0, le=1)] = 0.24
    """θ over the number of updates: the least margin of the vote on a sign.

    The default is the authors' for non-IID data. A higher one stops more, and costs accuracy.
    """

    def decide(self, round_: Round) -> Merge:
        d, step = self.server.network.layout.parameters, average(round_, round_.counts)
        step = step - round_.weights
        disputed = np.abs(np.sign(round_.updates[:, :d]).mean(axis=0)) < self.threshold
        step[:d][disputed] *= -1
        return Merge(round_.weights + step)
