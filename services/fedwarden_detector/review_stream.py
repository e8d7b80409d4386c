"""Receiving the stream of a review: the global model, and then each update."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from fedwarden.cluster.bucket import Bucket
from fedwarden.errors import InputError
from fedwarden.tensors import Array, Arrays
from fedwarden.updates import FractionalCount, Update, shape_fault
from fedwarden.v1 import detector_pb2 as pb
from fedwarden.v1 import verdict_pb2
from fedwarden.verdicts import Reason
from fedwarden.wire.tensors import PayloadLayout, check_limit
from fedwarden_serving import Limits
from fedwarden_serving.update_store import UpdateStore

_BATCH_UPDATES, _BATCH_BYTES = 4, 1 << 25
"""Each pass also reads the global model, so it is not worth making for less."""


@dataclass(frozen=True)
class ReceivedRound:
    """A round on disk, or its first updates."""

    stored: Array
    layout: PayloadLayout
    pending: list[tuple[Update, PayloadLayout | None, int]]
    """Each update, and where its tensors lie if they are in the file."""

    def base(self) -> Arrays:
        return self.layout.view(self.stored)

    def updates(self, first: int = 0) -> list[Update]:
        return [
            replace(update, weights=layout.view(self.stored, start)) if layout else update
            for update, layout, start in self.pending[first:]
        ]


async def receive_round(
    header: pb.ReviewHeader,
    rest: AsyncIterator[pb.ReviewRequest],
    limits: Limits,
    spool_dir: Path,
    bucket: Bucket | None,
    arrived: Callable[[ReceivedRound], None],
) -> ReceivedRound:
    """Models that come as chunks go to the disk. One that comes as a key stays in the bucket.

    Meanwhile `arrived` gets the round so far, after every few updates.
    """
    check_limit("The number of updates", header.update_count, "max_updates", limits.max_updates)
    base = limits.layout(header.manifest)
    store = UpdateStore(spool_dir, bucket, base.tensors)
    pending: list[tuple[Update, PayloadLayout | None, int]] = []
    offered = base.block_bytes
    with store.scratch() as file:
        file.begin(base)
        async for message in rest:
            if message.HasField("chunk"):
                await file.add(message.chunk)
            elif not message.HasField("update"):
                raise InputError("After the header, each message must be an update or a chunk.")
            elif (count := len(pending)) == header.update_count:
                raise InputError(f"More updates came than the header's update_count, {count}.")
            else:
                update, layout = _open_update(message.update, header, base, limits, store)
                start = file.begin(layout)
                if count and not count % _BATCH_UPDATES and start - offered >= _BATCH_BYTES:
                    arrived(ReceivedRound(file.mapped(), base, pending.copy()))
                    offered = start
                pending.append((update, layout, start))
        if len(pending) != header.update_count:
            raise InputError(
                f"The stream ended after {len(pending)} of the {header.update_count} updates "
                "that the header declares."
            )
        return ReceivedRound(file.finish(), base, pending)


def claimed_fault(fault: verdict_pb2.Reason) -> Reason:
    """Why the caller could not read an update, cut to a length that may be stored."""
    return Reason(fault.code[:100] or "unreadable", fault.message[:2000])


def _open_update(
    sent: pb.UpdateHeader,
    header: pb.ReviewHeader,
    base: PayloadLayout,
    limits: Limits,
    store: UpdateStore,
) -> tuple[Update, PayloadLayout | None]:
    """The update, and the layout of the chunks that must follow if it needs any."""
    fractional = sent.HasField("fractional_count")
    count = cast(int, FractionalCount(sent.fractional_count)) if fractional else sent.num_examples
    update = Update(limits.checked_id(sent.client_id), {}, count)
    layout = _layout_or_fault(sent, header, base, limits)
    if isinstance(layout, Reason):
        return replace(update, fault=layout), None
    if not sent.HasField("stored"):
        return update, layout
    manifest = sent.manifest if sent.HasField("manifest") else header.manifest
    weights = store.in_bucket(sent.stored.key, sent.stored.seed, manifest)
    return replace(update, weights=weights), None


def _layout_or_fault(
    sent: pb.UpdateHeader, header: pb.ReviewHeader, base: PayloadLayout, limits: Limits
) -> PayloadLayout | Reason:
    """An update's layout, or what is wrong with it. A client's mistake costs only that client."""
    if sent.HasField("fault"):
        return claimed_fault(sent.fault)
    if not sent.HasField("manifest") or sent.manifest == header.manifest:
        return base
    # Shapes come first, so that a huge tensor is named as the wrong shape that it is.
    shapes = {spec.name: tuple(spec.shape[:64]) for spec in sent.manifest.tensors}
    if fault := shape_fault(shapes, cast(Arrays, base.tensors)):  # It reads only their shapes.
        return fault
    try:
        return limits.layout(sent.manifest)
    except InputError as error:
        return Reason("unreadable", str(error))
