"""A federation whose updates and checkpoints lie in a real S3 server."""

import re
import shutil
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from structlog.testing import capture_logs

from fedwarden.errors import FormatError, InputError, UnavailableError
from fedwarden_aggregator.checkpoints import load_model
from fedwarden_aggregator.migrations import migrate_updates
from fedwarden_aggregator.state import StateFolder
from fedwarden_serving.update_store import UpdateStore
from support import secure
from support.buckets import InBucket, save
from support.commands import fedwarden
from support.federation import INITIAL, InProcess, honest, in_background
from support.repairs import corrected, correction_of, make_detectors_repair
from support.stored_runs import STAGES, check_run_goes_on, restore
from support.tensors import assert_same
from support.waiting import wait_until

SETTINGS = {"rounds": 3, "quorum": 2, "server_optimizer": "momentum"}
FIXTURES = Path(__file__).parents[1] / "fixtures"
LATEST, MOMENTS = "checkpoints/000002.safetensors", "optimizer/000002.safetensors"


def play(federation, *numbers):
    sites = federation.sites("ab")
    for number in numbers:
        assert all(site.play() for site in sites)
        federation.wait_for_round(number)
    return sites


@pytest.fixture(scope="module")
def on_disk(tmp_path_factory):
    """The models of the same run without a bucket."""
    with InProcess(tmp_path_factory.mktemp("disk"), **SETTINGS) as federation:
        play(federation, 1, 2, 3)
        return [federation.checkpoint(number) for number in range(4)]


@pytest.fixture
def federation(tmp_path, seaweed):
    """It has not been started."""
    with closing(InBucket(tmp_path, seaweed.table(), **SETTINGS)) as federation:
        yield federation


def test_the_model_is_the_disks_and_the_disk_holds_no_update_or_checkpoint(federation, on_disk):
    def wrapped(task):
        weights, count = honest(task)
        return {f"module.{name}": weights[name] for name in reversed(weights)}, count

    federation.start_detector()
    federation.start_aggregator(keep_checkpoints=2)
    with capture_logs() as logs:
        a, b = play(federation, 1, 2)
        assert a.play(wrapped)
        assert (len(federation.bucket.names("updates")), federation.spooled()) == (1, [])
        assert b.play()
        federation.wait_for(lambda status: status.phase == "finished")
    assert "detector_refused_keys" not in [log["event"] for log in logs]
    assert_same(federation.checkpoint(3), on_disk[3])
    assert [path.name for path in federation.state_dir.rglob("*.safetensors")] == [
        "model.safetensors"
    ]
    assert sorted(federation.bucket.names("checkpoints")) == [
        f"00000{n}.safetensors" for n in "023"
    ]
    assert federation.bucket.names("updates") == []


def test_the_correction_comes_back_for_updates_sent_by_key(federation, on_disk, monkeypatch):
    make_detectors_repair(monkeypatch)
    with federation, capture_logs() as logs:
        play(federation, 1)
    assert "detector_refused_keys" not in [log["event"] for log in logs]
    for name, array in corrected(on_disk[1], correction_of(INITIAL)).items():
        np.testing.assert_allclose(federation.checkpoint(1)[name], array, atol=1e-6)


def test_a_detector_with_no_bucket_is_sent_the_bytes(federation, on_disk):
    federation.tables["detector"] = {}
    with federation, capture_logs() as logs:
        play(federation, 1)
    assert "has no storage" in next(
        x["cause"] for x in logs if x["event"] == "detector_refused_keys"
    )
    assert_same(federation.checkpoint(1), on_disk[1])


def test_a_malformed_update_costs_only_its_sender(federation):
    with federation:
        a, b = federation.sites("ab")
        assert a.play()
        assert b.play(lambda task: ({"weight": np.zeros(3)}, 1))
        assert federation.wait_for_round(1).history[0].accepted == 1
        assert federation.rulings()[0].verdicts["b"].reasons[0].code == "missing_tensor"


def test_uploads_and_reviews_wait_visibly_for_a_storage_that_is_down(tmp_path, seaweed, on_disk):
    with InBucket(tmp_path, seaweed.table(request_seconds=0.5), **SETTINGS) as federation:
        a, b = federation.sites("ab")
        first, second = a.train(), b.train()
        with seaweed.frozen():
            sending = in_background(lambda: a.submit(first))
            federation.held_by("Cannot write s3://")
            assert (sending.done(), federation.status().received) == (False, 0)
        assert sending.result(120)
        federation.stop_detector()
        assert b.submit(second)
        with seaweed.frozen():
            federation.start_detector()
            assert "rollback" not in federation.held_by("Cannot read s3://")
            assert (federation.status().finished_rounds, federation.rulings()) == (0, [])
        federation.wait_for_round(1)
        assert len(federation.rulings()) == 1
    assert_same(federation.checkpoint(1), on_disk[1])


def test_an_abandoned_upload_cannot_overwrite_the_next_one(tmp_path, seaweed):
    (tmp_path / "updates").mkdir()
    store = UpdateStore(tmp_path, seaweed.bucket(), INITIAL)
    upload = partial(save, store, "a", INITIAL, "task")
    with seaweed.frozen():
        both = [in_background(partial(upload, count)) for count in (0, 1)]
        refused = wait_until(lambda: next(filter(Future.done, both), None))
    assert "still being stored" in str(refused.exception())
    both[kept := 1 - both.index(refused)].result(120)
    assert store.read("task", "a").info.num_examples == kept


def lose(bucket, key):
    bucket.remove([key])


def spoil(bucket, key):
    content = bytearray(bucket.read(key))
    content[len(content) // 2] ^= 1
    bucket.write(key, bytes(content))


def empty(bucket, key):
    bucket.write(key, b"")


def only_update(federation):
    (name,) = federation.bucket.names("updates")
    return f"updates/{name}"


@pytest.mark.parametrize("fault", [lose, spoil])
def test_a_lost_update_holds_the_round_until_it_is_back(federation, on_disk, fault):
    with federation:
        a, b = federation.sites("ab")
        assert a.play()
        content = federation.bucket.read(key := only_update(federation))
        fault(federation.bucket, key)
        assert b.play()
        assert "`fedwarden rollback 0`" in federation.held_by(federation.bucket.where(key))
        assert federation.bucket.names("checkpoints") == ["000000.safetensors"]
        assert federation.rulings() == []
        federation.bucket.write(key, content)
        federation.wait_for_round(1)
    assert_same(federation.checkpoint(1), on_disk[1])


@pytest.mark.parametrize("fault", [None, lose, empty])
def test_a_restart_keeps_a_whole_update_and_asks_again_for_any_other(federation, on_disk, fault):
    with federation:
        a, b = federation.sites("ab")
        assert a.play()
        federation.stop_aggregator()
        if fault:
            fault(federation.bucket, only_update(federation))
        federation.start_aggregator()
        assert federation.status().received == (fault is None)
        assert all(site.play() for site in [b, a][: 2 if fault else 1])
        federation.wait_for_round(1)
    assert_same(federation.checkpoint(1), on_disk[1])


def older(bucket, key):
    bucket.write(key, bucket.read(key.replace("2.", "1.")))


@pytest.mark.parametrize(
    ("key", "fault"), [(LATEST, lose), (LATEST, spoil), (LATEST, older), (MOMENTS, empty)]
)
def test_a_checkpoint_that_is_not_intact_is_refused_with_a_rollback_that_works(
    federation, on_disk, key, fault
):
    with federation:
        play(federation, 1, 2)
        federation.stop_aggregator()
        fault(federation.bucket, key)
        advice = f"{re.escape(federation.bucket.where(key))}.*`fedwarden rollback 1`"
        with pytest.raises(FormatError, match=advice):
            federation.start_aggregator()
        if key == LATEST:
            assert re.search(advice, federation.command("export", federation.folder / "x").refusal)
        assert federation.bucket.where("rolled-back") in federation.command("rollback 1").out
        federation.start_aggregator()
        play(federation, 2, 3)
    assert_same(federation.checkpoint(3), on_disk[3])
    assert "1/optimizer-000002.safetensors" in federation.bucket.names("rolled-back")


def test_a_run_outlives_its_state_folder(federation, on_disk):
    with federation:
        play(federation, 1, 2)
        federation.stop_aggregator()
        shutil.rmtree(federation.state_dir)
        with pytest.raises(FormatError, match=r"knows of 0 rounds.*`fedwarden rollback 2`"):
            federation.start_aggregator()
        assert federation.command("rollback 2").code == 0
        federation.start_aggregator()
        play(federation, 3)
    assert_same(federation.checkpoint(3), on_disk[3])


def test_export_and_check_read_the_bucket_while_training_goes_on(federation, on_disk):
    with federation:
        play(federation, 1, 2)
        out = federation.folder / "exported.safetensors"
        for number, flags in enumerate(["--round 0", "--round 1", ""]):
            assert federation.command(f"export {flags}", out).code == 0
            assert_same(load_model(out).arrays, on_disk[number])
        assert f"goes on from {federation.bucket.where()}" in federation.command("check").out


def test_a_command_that_is_not_told_of_the_bucket_says_so(federation):
    with federation:
        play(federation, 1)
    for line in "rollback 0", f"export {federation.folder / 'out'}":
        refusal = fedwarden(line, "--state-dir", federation.state_dir).refusal
        assert f"in {federation.bucket.where()}: set aggregator.storage" in refusal


def test_a_rollback_takes_no_outage_for_damage(tmp_path, seaweed):
    with InBucket(tmp_path, seaweed.table(request_seconds=0.5), **SETTINGS) as federation:
        play(federation, 1)
    with StateFolder(federation.state_dir, "default", bucket=federation.bucket) as state:
        with seaweed.frozen(), pytest.raises(UnavailableError):
            state.checkpoints.is_intact(1)
        assert state.checkpoints.is_intact(1)


def test_a_run_moves_into_a_bucket_but_not_into_another_runs(tmp_path, federation, on_disk):
    with InProcess(tmp_path, **SETTINGS) as before:
        play(before, 1, 2)
    with federation:
        play(federation, 3)
    assert_same(federation.checkpoint(3), on_disk[3])
    assert list(federation.state_dir.glob("*/*.safetensors")) == []
    other = shutil.copytree(FIXTURES / "aggregator-3", tmp_path / "other")
    with pytest.raises(InputError, match="have different checkpoints"):
        StateFolder(other, "default", bucket=federation.bucket)
    assert len(list(other.glob("checkpoints/*"))) == 2
    assert_same(federation.checkpoint(0), INITIAL)


def test_an_object_of_format_1_is_migrated_and_a_newer_one_is_refused(tmp_path, seaweed):
    """In the task "task", "a" sent 0, 1, 2 from 7 examples."""
    (path,) = (FIXTURES / "bucket-1").iterdir()
    (tmp_path / "updates").mkdir()
    store = UpdateStore(tmp_path, bucket := seaweed.bucket(), ["weight"])
    bucket.write(key := f"updates/{path.name}", path)
    migrate_updates(store, "task", ["a"])
    update = store.read("task", "a").update
    assert (update.weights["weight"].tolist(), update.num_examples) == ([0, 1, 2], 7)
    content = bucket.read(key)
    bucket.write(key, content[:-12] + b"\3" + content[-11:])
    with pytest.raises(FormatError, match="format version 3"):
        store.read("task", "a")


@pytest.mark.parametrize("stage", STAGES)
def test_a_stored_run_in_a_bucket_opens_whole_and_goes_on(tmp_path, seaweed, stage):
    settings = restore("1373b56-bucket", stage, tmp_path)
    federation = InBucket(tmp_path, seaweed.table(), **settings)
    for path in (tmp_path / "bucket").glob("*/*"):
        federation.bucket.write(f"{path.parent.name}/{path.name}", path)
    with federation:
        check_run_goes_on(federation, "1373b56-bucket", stage)
    assert federation.bucket.names("updates") == []


def test_masked_updates_lie_in_a_bucket_that_the_detector_may_not_have(
    tmp_path, seaweed, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    initial, settings = secure.model(), {"secure_aggregation": True, "detector": {}}
    sent = {name: secure.trained(initial, seed) for seed, name in enumerate("abc")}
    with InBucket(tmp_path, seaweed.table(), initial=initial, **settings) as federation:
        assert "no `storage`" in federation.wait_for(lambda status: status.problem).problem
        federation.stop_detector()
        federation.tables["detector"] = {}
        federation.start_detector()
        runs = [federation.run_worker(x, lambda _, x=x: (sent[x], 100))[1] for x in sent]
        mean = np.mean([weights["hidden.weight"] for weights in sent.values()], axis=0)
        np.testing.assert_allclose(runs[0].result(120)["hidden.weight"], mean, atol=1e-6)
