"""How many times a review with a clean set, and its merge, read the updates."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from benchmarks import models
from benchmarks.measuring import Line, Scale, require
from fedwarden import LocalGuard, Update
from fedwarden.stored_weights import Span, StoredWeights
from fedwarden.tensors import Array

_UPDATES, _TARGET = 8, 3


class Counted(StoredWeights):
    """Weights in memory that are read as those in a bucket are."""

    def __init__(self, weights: dict[str, Array]) -> None:
        self._weights, self.sizes = weights, []

    @property
    def specs(self) -> Mapping[str, Array]:
        return self._weights

    def read(self, spans: Sequence[Span]) -> Sequence[Array]:
        found = [self._weights[name].reshape(-1)[columns] for name, columns in spans]
        self.sizes += [part.size for part in found]
        return found


def reads(scale: Scale) -> Iterator[Line]:
    """In a round that takes every measurement: of copies, of suspects and of triggers.

    One update is rejected, so that the merge must read all the others again.
    """
    for model in scale.read_models:
        base = models.weights(model)
        weights = models.cancelling(base, 1e-3, _UPDATES - 2)
        sent = list(map(Counted, [*weights, weights[0], models.nearby(base, 1, _UPDATES)]))
        updates = [Update(str(k), one) for k, one in enumerate(sent)]
        with LocalGuard(models.build(model), models.images(2 * models.CLASSES)) as guard:
            review = guard.review(base, updates, request_id="1")
        codes = {reason.code for one in review.verdicts.values() for reason in one.reasons}
        require(codes >= {"shared", "outsized"}, f"The reasons are only {codes}.")
        size = sum(one.size for one in base.values())
        mean = float(np.mean([sum(one.sizes) / size for one in sent]))
        work = f"Review of {_UPDATES} updates of {size:,} values with a clean set, and merge"
        yield Line(work, "", "", mean, "reads", at_most=_TARGET)
