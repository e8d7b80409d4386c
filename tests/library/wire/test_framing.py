"""Chunks that are framed by hand, against protobuf itself."""

from itertools import islice

import numpy as np
import pytest
from google.protobuf.message import DecodeError, Message
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden.v1.aggregator_pb2 import GetModelResponse, SubmitUpdateRequest
from fedwarden.v1.detector_pb2 import EvaluateRequest, ReviewRequest
from fedwarden.wire.framing import adaptive_chunk_sizes, framed_chunks, parser
from fedwarden.wire.tensors import CHUNK_BYTES, PayloadLayout, assemble, manifest_of
from support.chunks import chunks_of

KINDS = [SubmitUpdateRequest, GetModelResponse, ReviewRequest, EvaluateRequest]
MODEL = {"flag": np.ones(3, bool), "w": np.arange(5000, dtype="f4")}


def meaning(parse, data):
    try:
        message = parse(data)
    except DecodeError:
        return None
    return message.HasField("chunk"), message.chunk.offset, bytes(message.chunk.data)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [7, 123, 127, 128, 16_384, 10**6])
def test_the_bytes_are_protobufs_and_are_read_without_it(kind, size):
    theirs = [kind(chunk=chunk).SerializeToString() for chunk in chunks_of(MODEL, size)]
    assert [message.SerializeToString() for message in framed_chunks(kind, MODEL, size)] == theirs
    for data in theirs[:40]:
        assert not isinstance(parser(kind)(data), Message)
        assert meaning(parser(kind), data) == meaning(kind.FromString, data)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    offset=st.integers(0, 2**64 - 1),
    data=st.binary(max_size=200),
    cut=st.slices(16),
    patch=st.binary(max_size=3),
    more=st.sampled_from([b"", b"\x0a\x00", b"\x12\x02\x08\x05", b"\x78\x01", b"\xff"]),
)
def test_any_other_bytes_mean_what_they_mean_to_protobuf(offset, data, cut, patch, more):
    whole = SubmitUpdateRequest(chunk={"offset": offset, "data": data}).SerializeToString()
    patched = whole[: cut.start or 0] + patch + whole[cut.stop or 0 :]
    for sent in whole + more, patched, patch:
        expected = meaning(SubmitUpdateRequest.FromString, sent)
        assert meaning(parser(SubmitUpdateRequest), sent) == expected


def test_chunks_are_large_only_while_the_link_is_fast():
    seconds = [0.01, 0.01, 0.01, 3, 0.01, 1, 0.01, 0.01]
    ticks = iter([tick for took in [*seconds, 0] for tick in (0, took)])
    large = [size > CHUNK_BYTES for size in islice(adaptive_chunk_sizes(lambda: next(ticks)), 9)]
    assert large == [False, False, True, True, False, False, False, False, True]


def test_chunks_of_changing_size_fit_a_message_and_make_the_model():
    model = {"flag": np.ones(3, bool), "w": np.arange(3 * 2**20, dtype="f4")}
    sent = [message.SerializeToString() for message in framed_chunks(ReviewRequest, model)]
    assert max(map(len, sent)) <= 4 * 2**20
    chunks = (parser(ReviewRequest)(data).chunk for data in sent)
    assert np.array_equal(assemble(PayloadLayout.of(manifest_of(model)), chunks)["w"], model["w"])
