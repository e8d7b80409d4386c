"""The aggregator's part: it holds the masked updates, and answers the detector within limits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedwarden.errors import DeniedError
from fedwarden.review.dominance import MIN_SITES
from fedwarden.secure.limits import VALUES_PER_MEASUREMENT
from fedwarden.secure.packing import SEALED, Packing
from fedwarden.secure.queries import Merge, Query
from fedwarden.secure.shares import Upload
from fedwarden.stored_weights import specs_of
from fedwarden.tensors import Array, Arrays
from fedwarden.updates import Update, conform, first_of_each
from fedwarden.verdicts import Reason

_NOT_MASKED = Reason("wrong_dtype", "The update's tensors are not those of a masked update.")


@dataclass(frozen=True)
class SealedUpdate:
    """All that the detector gets of one upload."""

    client_id: str
    num_examples: int
    sealed: bytes
    fault: Reason | None = None


class ShareHolder:
    """For one attempt at one review. The updates' weights are the sites' uploads."""

    def __init__(self, packing: Packing, updates: Sequence[Update]) -> None:
        self.sealed: list[SealedUpdate] = []
        self._shares: list[Upload] = []
        self._packing, self._measured, self._merged = packing, 0, False
        for name, update in sorted(first_of_each(updates).items()):
            update = conform(update, packing.upload_form)
            if fault := update.fault or _dtype_fault(update.weights, packing.upload_form):
                self.sealed.append(SealedUpdate(name, 0, b"", fault))
            else:
                sealed = update.weights[SEALED].tobytes()
                self.sealed.append(SealedUpdate(name, update.num_examples, sealed))
                self._shares.append(Upload(update.weights))

    def answer(self, query: Query) -> Iterator[Array]:
        if isinstance(query, Merge):
            counts = np.count_nonzero(query.coefficients, axis=1)
            if self._merged or ((counts > 0) & (counts < MIN_SITES)).any():
                raise DeniedError(
                    f"The detector asked for a second sum, or one over fewer than {MIN_SITES} "
                    "sites. It was refused."
                )
            self._merged = True
        else:
            self._measured += query.size
            if self._measured * VALUES_PER_MEASUREMENT > self._packing.size:
                raise DeniedError(
                    f"The detector asked for {self._measured:,} measurements of each update, which "
                    f"is more than 1% of its {self._packing.size:,} values. It was refused."
                )
        return query.answer(self._shares)


def _dtype_fault(upload: Arrays, form: Arrays) -> Reason | None:
    specs = specs_of(upload)
    return _NOT_MASKED if any(specs[name].dtype != form[name].dtype for name in form) else None
