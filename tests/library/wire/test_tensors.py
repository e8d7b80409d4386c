import gc

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden.tensors import DTYPES
from fedwarden.wire.mapping import map_file
from fedwarden.wire.tensors import ChunkAssembler, PayloadLayout, assemble, manifest_of
from support.chunks import chunks_of
from support.tensors import assert_same, models


@settings(derandomize=True, deadline=None)
@given(models(), st.integers(1, 200))
def test_any_model_survives_any_chunk_size_and_comes_out_aligned(model, chunk_bytes):
    result = assemble(PayloadLayout.of(manifest_of(model)), chunks_of(model, chunk_bytes))
    assert_same(result, model)
    assert all(array.flags.aligned and array.flags.writeable for array in result.values())


def test_strided_arrays_travel_in_row_major_order():
    model = {"t": np.arange(12.0).reshape(3, 4).T, "s": np.arange(9)[::-2], "one": np.ones(4)[::4]}
    assert_same(assemble(PayloadLayout.of(manifest_of(model)), chunks_of(model)), model)


def test_small_tensors_share_a_message_and_a_large_one_is_split():
    small = {f"t{i}": np.zeros(10, np.float32) for i in range(5000)}
    assert len(list(chunks_of(small))) == 1
    sizes = [len(chunk.data) for chunk in chunks_of({"w": np.zeros(5 * 2**20 + 1, np.uint8)})]
    assert sizes == [2**20] * 5 + [1]


def test_roles_travel():
    model = {"w": np.zeros(1), "mean": np.zeros(1)}
    assert PayloadLayout.of(manifest_of(model, ["mean"])).buffers == {"mean"}


def test_mapped_files_are_read_only_hold_no_descriptor_and_are_unmapped_with_their_arrays(tmp_path):
    model = {dtype.name: np.ones(3, dtype) for dtype in sorted(DTYPES, key=str)}
    layout, process = PayloadLayout.of(manifest_of(model)), psutil.Process()
    before, mapped = process.num_fds(), []
    for index in range(200):
        with (tmp_path / str(index)).open("w+b") as file:
            assembler = ChunkAssembler(layout, file.write)
            for chunk in chunks_of(model):
                assembler.add(chunk)
            assembler.finish()
            mapped.append(layout.view(map_file(file)))
    gc.collect()
    assert process.num_fds() < before + 20
    assert_same(mapped[-1], model)
    with pytest.raises(ValueError, match="read-only"):
        mapped[0]["float32"][0] = 2

    def mappings():
        return sum(str(tmp_path) in each.path for each in process.memory_maps(grouped=False))

    assert mappings() == 200
    mapped.clear()
    assert mappings() == 0
