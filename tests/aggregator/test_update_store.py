"""The store of updates on a disk. `tests/cluster` has it in a bucket."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden.cluster.update_file import FRAME_BYTES, UpdateInfo
from fedwarden.errors import FormatError
from fedwarden.verdicts import Reason
from fedwarden.wire.tensors import manifest_of
from fedwarden_serving.update_store import DamagedUpdateError, UpdateStore
from support.buckets import block_of, save
from support.tensors import assert_same, models

QUICK = settings(max_examples=40, deadline=None, derandomize=True)
LARGE = {"flag": np.ones(3, bool), "w": np.arange(FRAME_BYTES - 100, dtype="f4")}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    (root := tmp_path_factory.mktemp("store")).joinpath("updates").mkdir()
    return root


@QUICK
@given(models(), st.text(min_size=1), st.sampled_from([None, Reason("code", "Why é.")]))
def test_any_update_comes_back_mapped_with_all_that_was_said_of_it(root, model, client, fault):
    store = UpdateStore(root)
    save(store, client, model, num_examples=7, fault=fault, metrics={client: 0.5})
    stored = store.read("task", client)
    assert stored.info == UpdateInfo("task", client, 7, manifest_of(model), fault, {client: 0.5})
    assert (stored.update.num_examples, stored.update.fault) == (7, fault)
    assert_same(stored.update.weights, model)
    assert not any(array.flags.writeable for array in stored.update.weights.values())


@QUICK
@given(st.lists(st.integers(0, 4 * FRAME_BYTES) | st.sampled_from([FRAME_BYTES]), max_size=5))
def test_the_checksums_do_not_depend_on_how_the_tensors_were_cut(root, cuts):
    store, block = UpdateStore(root), block_of(LARGE)
    with store.create(UpdateInfo("task", "a", 1, manifest_of(LARGE))) as (write, commit):
        for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
            write(block[start:stop])
        commit()
    assert_same(store.read("task", "a").update.weights, LARGE)


def test_the_sample_of_format_2_opens(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/update-2", tmp_path / "updates")
    stored = UpdateStore(tmp_path).read("task", "a")
    assert_same(stored.update.weights, {"flag": np.ones(3, bool), "w": np.arange(9000, dtype="f4")})
    assert (stored.info.num_examples, stored.info.metrics) == (7, {"loss": 0.5})


def test_a_manifest_longer_than_the_first_read_is_read_too(root):
    model = {f"{number:0100}": np.ones(1) for number in range(1000)}
    save(store := UpdateStore(root), "a", model)
    assert_same(store.read("task", "a").update.weights, model)


def test_damage_anywhere_and_every_cut_are_noticed(root):
    save(store := UpdateStore(root), "a", LARGE)
    whole = (path := root / store.key("task", "a")).read_bytes()
    for at in [*range(0, len(whole), 5000), *range(len(block_of(LARGE)) - 1, len(whole))]:
        flipped = whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :]
        for content in flipped, whole[:at], whole[:at] + whole[at + 1 :]:
            path.write_bytes(content)
            with pytest.raises(FormatError):
                store.read("task", "a")


@pytest.mark.parametrize("other", [("task", "b"), ("earlier", "a")])
def test_a_file_under_another_name_is_refused(root, other):
    save(store := UpdateStore(root), "a", LARGE)
    (root / store.key("task", "a")).rename(root / store.key(*other))
    with pytest.raises(DamagedUpdateError, match="another client's or another round's"):
        store.read(*other)


def test_keep_only_spares_the_named_updates_and_an_upload_under_way(tmp_path):
    (tmp_path / "updates").mkdir()
    store = UpdateStore(tmp_path)
    for task, client in ("task", "a"), ("task", "b"), ("earlier", "a"):
        save(store, client, LARGE, task)
    with store.create(UpdateInfo("task", "c", 1, manifest_of({}))) as (_, commit):
        store.keep_only("task", ["a"])
        assert store.senders("task", "abc") == ["a"]
        commit()
    assert (store.senders("task", "abc"), len(list(tmp_path.glob("updates/*")))) == (["a", "c"], 2)
