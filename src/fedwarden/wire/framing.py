"""Messages that hold one chunk, written and read without protobuf's copies of its bytes.

The bytes on the wire are protobuf's own: the tag and length of the field `chunk`, the offset unless
it is 0, and the tag and length of the data. A message in any other form goes to protobuf.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, TypeVar, cast

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from fedwarden.tensors import Array, Arrays
from fedwarden.wire.tensors import CHUNK_BYTES, cut_payload

_Message = TypeVar("_Message", bound=Message)
_Stub = TypeVar("_Stub")
_OFFSET_TAG, _DATA_TAG = b"\x08", b"\x12"
_LONGEST_VARINT = 9
_LARGE_CHUNK_BYTES = 4 * 2**20 - 2**12  # A server takes 4 MiB as one message.
_FAST_SECONDS = 0.1
_FAST_CHUNKS = 2
"""The first may only have filled the socket's buffer."""


@dataclass(frozen=True, slots=True)
class _Chunk:
    offset: int
    data: memoryview


@dataclass(frozen=True, slots=True)
class _Framed:
    """A stand-in for a message whose one field is `chunk`."""

    serialized: bytes
    chunk: _Chunk

    def HasField(self, name: str) -> bool:
        return name == "chunk"

    def SerializeToString(self) -> bytes:
        return self.serialized


def framed_chunks(
    kind: type[_Message], arrays: Arrays, chunk_bytes: int | None = None
) -> Iterator[_Message]:
    """The arrays as messages of that kind, for a server's answer or a stub from `framing`.

    Without `chunk_bytes`, `adaptive_chunk_sizes` chooses the sizes.
    """
    sizes = repeat(chunk_bytes) if chunk_bytes else adaptive_chunk_sizes()
    return _framed(kind, cut_payload(arrays.values(), sizes))


def framed_stream(kind: type[_Message], arrays: Iterable[Array]) -> Iterator[_Message]:
    """One payload of arrays that take time to compute, each of which is sent without delay."""

    def chunks() -> Iterator[tuple[int, list[memoryview]]]:
        start = 0
        for array in arrays:
            yield from (
                (start + at, parts) for at, parts in cut_payload([array], repeat(CHUNK_BYTES))
            )
            start += array.nbytes

    return _framed(kind, chunks())


def _framed(
    kind: type[_Message], chunks: Iterable[tuple[int, list[memoryview]]]
) -> Iterator[_Message]:
    tag = _tag(kind)
    for offset, parts in chunks:
        head = _head(tag, offset, sum(map(len, parts)))
        serialized = b"".join([head, *parts])
        yield cast(
            _Message, _Framed(serialized, _Chunk(offset, memoryview(serialized)[len(head) :]))
        )


def adaptive_chunk_sizes(clock: Callable[[], float] = time.monotonic) -> Iterator[int]:
    """Large sizes while each chunk is sent without delay, and otherwise the usual one.

    Each message costs both ends a few switches between threads, which limit a fast link. On a
    slow one, a large message would sit in the server's memory and could exceed its idle timeout.
    """
    fast = 0
    while True:
        began = clock()
        yield _LARGE_CHUNK_BYTES if fast >= _FAST_CHUNKS else CHUNK_BYTES
        fast = fast + 1 if clock() - began < _FAST_SECONDS else 0


def parser(kind: type[_Message]) -> Callable[[bytes], _Message]:
    """As `kind.FromString`, but a chunk's data is a view of the bytes that came."""
    if "chunk" not in kind.DESCRIPTOR.fields_by_name:
        return kind.FromString
    tag = _tag(kind)

    def parse(data: bytes) -> _Message:
        offset, (_, at) = 0, _number(data, len(tag))
        if data.startswith(_OFFSET_TAG, at):
            offset, at = _number(data, at + 1)
        _, at = _number(data, at + 1)
        if at < len(data) and data[:at] == _head(tag, offset, len(data) - at):
            return cast(_Message, _Framed(data, _Chunk(offset, memoryview(data)[at:])))
        return kind.FromString(data)

    return parse


def framing(
    make: Callable[[grpc.Channel], _Stub], service: ServiceDescriptor
) -> Callable[[grpc.Channel], _Stub]:
    """Make stubs whose streams take `framed_chunks`, and give what `parser` does."""

    def make_stub(channel: grpc.Channel) -> _Stub:
        stub = make(channel)
        kinds: dict[tuple[bool, bool], Any] = {
            (True, False): channel.stream_unary,
            (False, True): channel.unary_stream,
            (True, True): channel.stream_stream,
        }
        for rpc in service.methods:
            if kind := kinds.get((rpc.client_streaming, rpc.server_streaming)):
                parse = parser(GetMessageClass(rpc.output_type))
                setattr(stub, rpc.name, kind(f"/{service.full_name}/{rpc.name}", _bytes, parse))
        return stub

    return make_stub


def _bytes(message: Message) -> bytes:
    return message.SerializeToString()


def _tag(kind: type[Message]) -> bytes:
    return _varint(kind.DESCRIPTOR.fields_by_name["chunk"].number << 3 | 2)


def _head(tag: bytes, offset: int, size: int) -> bytes:
    """All of a message before the data."""
    inner = (_OFFSET_TAG + _varint(offset) if offset else b"") + _DATA_TAG + _varint(size)
    return tag + _varint(len(inner) + size) + inner


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _number(data: bytes, start: int) -> tuple[int, int]:
    """The varint there, and where it ends. The result for a malformed one is arbitrary."""
    value = count = 0
    for count, byte in enumerate(data[start : start + _LONGEST_VARINT], 1):
        value |= (byte & 0x7F) << 7 * (count - 1)
        if byte < 0x80:
            break
    return value, start + count
