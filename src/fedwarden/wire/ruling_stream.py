"""The outcome of a review: a header with the ruling, and then its correction in chunks."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from fedwarden.errors import FedwardenError, InputError
from fedwarden.tensors import Arrays
from fedwarden.v1.detector_pb2 import ReviewAndRepairResponse, RulingHeader
from fedwarden.v1.lineage_pb2 import Position
from fedwarden.v1.secure_pb2 import ReviewSharesResponse
from fedwarden.verdicts import Ruling
from fedwarden.wire.framing import framed_chunks
from fedwarden.wire.tensors import PayloadLayout, assemble, manifest_of
from fedwarden.wire.verdicts import RULING

_Response = TypeVar("_Response", ReviewAndRepairResponse, ReviewSharesResponse)


def ruling_messages(
    ruling: Ruling, position: Position, kind: type[_Response]
) -> Iterator[_Response]:
    header = RulingHeader(
        ruling=RULING.encode(ruling),
        position=position,
        correction=None if ruling.correction is None else manifest_of(ruling.correction),
    )
    yield kind(header=header)
    yield from framed_chunks(kind, ruling.correction or {})


def read_ruling(messages: Iterator[_Response], base: Arrays) -> tuple[Ruling, Position]:
    """Read the whole answer to a review of `base`, whose size bounds the correction's."""
    first = next(messages, None)
    if first is None or not first.HasField("header"):
        raise FedwardenError("The detector's answer does not begin with a ruling.")
    header = first.header
    most = sum(array.size * max(4, array.itemsize) for array in base.values())
    try:
        layout = PayloadLayout.of(header.correction, max_model_bytes=most, max_tensors=len(base))
        correction = assemble(layout, (message.chunk for message in messages))
    except InputError as error:  # That would blame the caller.
        raise FedwardenError(f"The detector's correction cannot be read. {error}") from error
    ruling = RULING.decode(header.ruling)
    if header.HasField("correction"):
        ruling = replace(ruling, correction=correction)
    return ruling, header.position
