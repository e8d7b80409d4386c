"""The tensors of an update in a bucket, read by range and checked as they are read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby

import numpy as np

from fedwarden.cluster.bucket import Bucket, check_key
from fedwarden.cluster.update_file import (
    CHECKSUM_BYTES,
    FRAME_BYTES,
    check_frames,
    checksum_offset,
    frame_count,
    layout_of,
)
from fedwarden.errors import FormatError
from fedwarden.stored_weights import Span, StoredWeights
from fedwarden.tensor_names import match_names
from fedwarden.tensors import Array
from fedwarden.updates import Update
from fedwarden.v1.tensor_pb2 import Manifest
from fedwarden.wire.tensors import PayloadLayout, TensorLocation


@dataclass(frozen=True, eq=False)
class BucketWeights(StoredWeights):
    """An object in the format of `update_file`."""

    bucket: Bucket
    key: str
    seed: int
    layout: PayloadLayout
    send_key: bool = True
    """Whether a `RemoteGuard` sends the detector the key, or else the tensors."""

    @classmethod
    def of(
        cls, bucket: Bucket, key: str, seed: int, manifest: Manifest, names: Iterable[str]
    ) -> "BucketWeights":
        """Nothing is read. The tensors are matched to `names`, those of the global model."""
        check_key(key)
        return cls(bucket, key, seed, _shared_layout(manifest.SerializeToString(), tuple(names)))

    @property
    def specs(self) -> Mapping[str, TensorLocation]:
        return self.layout.tensors

    def read(self, spans: Sequence[Span]) -> list[Array]:
        ranges = [self.specs[name].byte_range(columns) for name, columns in spans]
        covering = (range(start // FRAME_BYTES, frame_count(stop)) for start, stop in ranges)
        numbers = sorted({number for frames in covering for number in frames})
        try:
            content = self._read_frames(numbers) if numbers else np.empty(0, np.uint8)
        except (FileNotFoundError, ValueError) as error:
            where = self.bucket.where(self.key)
            raise FormatError(f"The update {where} is lost or damaged: {error}.") from error
        offsets = {number: row * FRAME_BYTES for row, number in enumerate(numbers)}
        parts = (
            content[offsets.get(start // FRAME_BYTES, 0) + start % FRAME_BYTES :][: stop - start]
            for start, stop in ranges
        )
        return [
            part.view(self.specs[name].dtype) for part, (name, _) in zip(parts, spans, strict=True)
        ]

    def _read_frames(self, numbers: list[int]) -> Array:
        """These frames, checked and joined. Adjacent ones share a request, as do all checksums."""
        layout, lowest = self.layout, numbers[0]
        groups = (list(run) for _, run in groupby(enumerate(numbers), lambda at: at[1] - at[0]))
        runs = [(run[0][1], run[-1][1] + 1) for run in groups]
        wanted = [(a * FRAME_BYTES, min(b * FRAME_BYTES, layout.block_bytes)) for a, b in runs]
        wanted.append((checksum_offset(layout, lowest), checksum_offset(layout, numbers[-1] + 1)))
        *fetched, checksums = self.bucket.ranges(self.key, wanted)
        parts = [np.frombuffer(each, np.uint8) for each in fetched]
        for part, (first, _) in zip(parts, runs, strict=True):
            check_frames(part, checksums[(first - lowest) * CHECKSUM_BYTES :], self.seed, first)
        return np.concatenate(parts)  # The copy is aligned, which a response need not be.


def without_key(update: Update) -> Update:
    """The same update, whose tensors a `RemoteGuard` reads and sends."""
    if isinstance(update.weights, BucketWeights):
        return replace(update, weights=replace(update.weights, send_key=False))
    return update


@lru_cache(8)
def _shared_layout(manifest: bytes, names: tuple[str, ...]) -> PayloadLayout:
    """Updates with the same manifest share one layout, so that a pickled job carries it once."""
    layout = layout_of(Manifest.FromString(manifest))
    matched = match_names(layout.tensors, set(names))
    return replace(layout, tensors={matched[name]: at for name, at in layout.tensors.items()})
