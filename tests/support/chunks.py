"""Chunks as protobuf itself builds them."""

from itertools import repeat

from fedwarden.v1.tensor_pb2 import Chunk
from fedwarden.wire.tensors import CHUNK_BYTES, cut_payload


def chunks_of(arrays, chunk_bytes=CHUNK_BYTES):
    for offset, parts in cut_payload(arrays.values(), repeat(chunk_bytes)):
        yield Chunk(offset=offset, data=b"".join(parts))
