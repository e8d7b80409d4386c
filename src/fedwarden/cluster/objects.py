"""An update that lies in a bucket, as a review reads it."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from fedwarden.cluster.bucket import Bucket, check_key
from fedwarden.cluster.frames import Framed
from fedwarden.errors import FormatError
from fedwarden.stored_weights import Span, StoredWeights, TensorSpec
from fedwarden.tensor_names import match_names
from fedwarden.tensors import Array
from fedwarden.updates import Update
from fedwarden.v1.tensor_pb2 import Manifest
from fedwarden.wire.tensors import PayloadLayout, Slot


@dataclass(frozen=True, eq=False)
class BucketWeights(StoredWeights):
    """An object that begins with one block of `packing`, in frames."""

    content: Framed
    packing: PayloadLayout

    @classmethod
    def of(
        cls, bucket: Bucket, key: str, seed: int, manifest: Manifest, model: Iterable[str]
    ) -> "BucketWeights":
        """Nothing is read. The tensors take the names that they have in `model`."""
        check_key(key)
        packing = _packing(manifest.SerializeToString(), tuple(model))
        return cls(Framed(bucket, key, packing.block_bytes, seed), packing)

    @property
    def specs(self) -> Mapping[str, Slot]:
        return self.packing.slots

    def read(self, spans: Sequence[Span]) -> list[Array]:
        slots = [(self.specs[name], columns) for name, columns in spans]
        ranges = [
            (
                slot.start + at.start * slot.dtype.itemsize,
                slot.start + at.stop * slot.dtype.itemsize,
            )
            for slot, at in slots
        ]
        try:
            parts = self.content.read(ranges)
        except (FileNotFoundError, ValueError) as error:
            where = self.content.bucket.where(self.content.key)
            raise FormatError(f"The update {where} is lost or damaged: {error}.") from error
        return [part.view(slot.dtype) for part, (slot, _) in zip(parts, slots, strict=True)]


@dataclass(frozen=True, eq=False)
class _Relayed(StoredWeights):
    weights: StoredWeights

    @property
    def specs(self) -> Mapping[str, TensorSpec]:
        return self.weights.specs

    def read(self, spans: Sequence[Span]) -> Sequence[Array]:
        return self.weights.read(spans)


def without_key(update: Update) -> Update:
    """The same update, whose bytes a `RemoteGuard` reads and sends."""
    if isinstance(update.weights, BucketWeights):
        return replace(update, weights=_Relayed(update.weights))
    return update


@lru_cache(8)
def _packing(manifest: bytes, model: tuple[str, ...]) -> PayloadLayout:
    """Updates of one form share it, so that a job which is sent away carries it once."""
    # Whoever received the manifest has held it to the configured limits.
    packing = PayloadLayout.of(
        Manifest.FromString(manifest), max_model_bytes=sys.maxsize, max_tensors=sys.maxsize
    )
    ours = match_names(packing.slots, set(model))
    return replace(packing, slots={ours[name]: slot for name, slot in packing.slots.items()})
