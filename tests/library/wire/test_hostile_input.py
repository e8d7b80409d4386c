"""The decoder and the reassembly, given input that no honest peer sends."""

import io
from contextlib import suppress

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fedwarden.errors import InputError, LimitError
from fedwarden.v1.tensor_pb2 import Chunk, Manifest, TensorSpec
from fedwarden.wire.tensors import ChunkAssembler, PayloadLayout, assemble, manifest_of
from support.chunks import chunks_of
from support.tensors import disturbed, models

QUICK = settings(derandomize=True, deadline=None, max_examples=150)
SIZES = st.integers(0, 5) | st.sampled_from([2**31, 2**32, 2**62, 2**63, 2**64 - 1])
SPECS = st.builds(
    TensorSpec,
    name=st.sampled_from("abcdefgh"),
    dtype=st.integers(-1, 15),
    shape=st.lists(SIZES, max_size=3) | st.lists(st.integers(0, 1), min_size=30, max_size=70),
    role=st.integers(0, 3),
)


@QUICK
@given(models(min_tensors=1), st.integers(1, 40), st.data())
def test_truncated_reordered_or_repeated_chunks_are_always_refused(model, chunk_bytes, data):
    chunks = list(chunks_of(model, chunk_bytes))
    assume(chunks)
    with pytest.raises(InputError, match="chunk"):
        assemble(PayloadLayout.of(manifest_of(model)), data.draw(disturbed(chunks)))


@QUICK
@given(st.integers(0, 50), st.lists(st.binary(max_size=30), max_size=6))
def test_no_more_is_stored_than_was_declared(size, pieces):
    assume(sum(map(len, pieces)) > size)
    file, offset = io.BytesIO(), 0
    layout = PayloadLayout.of(manifest_of({"w": np.zeros(size, np.uint8)}))
    assembler = ChunkAssembler(layout, file.write)
    with pytest.raises(InputError):  # noqa: PT012
        for piece in pieces:
            assembler.add(Chunk(offset=offset, data=piece))
            offset += len(piece)
    assert file.tell() <= size


@QUICK
@given(st.lists(SPECS, max_size=4))
def test_any_manifest_is_refused_or_gives_exactly_its_tensors(specs):
    check(Manifest(tensors=specs))


@QUICK
@given(models(min_tensors=1), st.integers(0, 999), st.integers(0, 3), st.binary(max_size=3))
def test_a_manifest_with_damaged_bytes_is_refused_or_gives_exactly_its_tensors(
    model, at, cut, junk
):
    data = manifest_of(model).SerializeToString()
    at %= len(data)
    with suppress(DecodeError):
        check(Manifest.FromString(data[:at] + junk + data[at + cut :]))


def check(manifest):
    try:
        layout = PayloadLayout.of(manifest, max_model_bytes=4096)
    except InputError:
        return
    tensors = assemble(layout, chunks_of({"": np.zeros(layout.payload_bytes, np.uint8)}))
    assert layout.payload_bytes == sum(array.nbytes for array in tensors.values()) <= 4096
    assert {name: list(array.shape) for name, array in tensors.items()} == {
        spec.name: list(spec.shape) for spec in manifest.tensors
    }


def test_a_size_that_would_wrap_around_64_bits_is_past_the_limit():
    spec = TensorSpec(name="w", dtype="DTYPE_FLOAT32", shape=[2**32, 2**30])
    with pytest.raises(LimitError, match=f"{2**64}, above the limit max_model_bytes"):
        PayloadLayout.of(Manifest(tensors=[spec]))
