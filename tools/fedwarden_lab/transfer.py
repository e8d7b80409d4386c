"""The rounding that the aggregator's setting `transfer` makes, in both directions."""

from dataclasses import replace

import numpy as np

from fedwarden.tensors import Arrays
from fedwarden.wire.differences import Codec
from fedwarden_lab.defences import Round
from fedwarden_lab.network import FlatLayout, Vector


class Links:
    """Each client, and the server, has its own residuals."""

    def __init__(self, transfer: str, layout: FlatLayout) -> None:
        self._transfer, self._layout = transfer, layout
        self._residuals: dict[int | None, Arrays] = {}

    def uploaded(self, round_: Round) -> Round:
        start, updates = round_.weights, np.empty_like(round_.updates)
        for row, client in enumerate(round_.clients):
            updates[row] = self.sent(start, start + round_.updates[row], client) - start
        return replace(round_, updates=updates)

    def sent(self, start: Vector, model: Vector, sender: int | None = None) -> Vector:
        """The model as its receiver finds it."""
        codec = Codec(self._transfer, self._layout.split(start), self._layout.buffers)
        left = self._residuals.get(sender)
        payload, self._residuals[sender] = codec.encode(
            self._layout.split(model), left or {}, wide=False
        )
        return self._layout.join(codec.decode(payload))
