"""The aggregator's folder: one user at a time, a disk that fills, damage, and going back."""

import re
import resource
import shutil

import grpc
import numpy as np
import pytest

from fedwarden.errors import FormatError, InputError
from fedwarden_aggregator.checkpoints import load_model
from fedwarden_aggregator.state import checkpoint_path
from fedwarden_serving.processes import ServiceProcess
from fedwarden_serving.update_store import UpdateStore
from support.commands import fedwarden
from support.deployment import Deployment
from support.federation import InProcess, in_background
from support.tensors import assert_same
from support.waiting import wait_until


def flip_a_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def rollback(federation, number):
    return fedwarden(f"rollback {number} --state-dir", federation.state_dir)


@pytest.fixture
def trained(tmp_path):
    """Three finished rounds, and the aggregator stopped."""
    with InProcess(tmp_path, quorum=1, rounds=3) as federation:
        federation.run_worker("a")[1].result()
        federation.stop_aggregator()
        yield federation


def test_a_second_aggregator_and_a_rollback_are_refused_while_one_runs(tmp_path):
    with InProcess(tmp_path, quorum=1) as federation:
        variables = {"FEDWARDEN_AGGREGATOR__STATE_DIR": str(federation.state_dir)}
        log = tmp_path / "second.log"
        with ServiceProcess("aggregator", "--listen=127.0.0.1:0", log=log, env=variables) as second:
            assert second.process.wait(120) == 1
        refusal = f"An aggregator is already running on {federation.state_dir}: stop it first."
        assert log.read_text() == f"error: {refusal}\n"
        assert rollback(federation, 0).refusal == refusal

        federation.run_worker("a")[1].result()
        assert federation.status().finished_rounds == 1


def test_another_federations_folder_is_refused(trained):
    with pytest.raises(InputError, match="holds the federation 'default', not 'other'"):
        trained.start_aggregator(federation="other")


def test_failed_writes_are_reported_harm_nothing_and_are_made_once_there_is_room(tmp_path):
    """The kernel's limit on a file's size stands in for a full disk, and needs no privilege."""
    initial = {"weight": np.zeros(2**18, np.float32)}
    ones = {"weight": initial["weight"] + 1}, 1
    sections = {
        "aggregator": {"rounds": 1, "quorum": 2},
        "detector.federations.default": {"policy": "none"},
    }
    with Deployment(tmp_path, sections, initial=initial) as federation:

        def allow_files_of(size):
            process = federation.services["aggregator"].process
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        first, second = federation.sites("ab")
        first.await_order(), second.await_order()
        assert first.submit(ones)
        allow_files_of(2**19)

        with pytest.raises(grpc.RpcError, match="Cannot write") as refusal:
            second.send(second.messages(ones, 2**18))
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
        assert "Cannot write" in federation.status().problem
        assert len(federation.spooled()) == 1

        # A malformed update takes almost no room, so the checkpoint is the next to fail.
        assert second.submit(({"other": np.zeros(1)}, 1))
        status = federation.wait_for(lambda status: "000001.safetensors" in status.problem)
        assert status.finished_rounds == 0
        assert_same(federation.checkpoint(0), initial)

        allow_files_of(resource.RLIM_INFINITY)
        federation.wait_for(lambda status: status.phase == "finished")
        assert_same(federation.checkpoint(1), ones[0])
        assert len(federation.rulings()) == 1
        assert not list(federation.state_dir.rglob("*.partial"))


@pytest.mark.parametrize(
    "damage",
    [lambda path: flip_a_bit(path, -1), lambda path: path.write_bytes(b""), lambda p: p.unlink()],
    ids=["one bit", "emptied", "deleted"],
)
def test_a_damaged_checkpoint_is_refused_with_a_remedy_that_works(trained, damage):
    expected = trained.checkpoint(3)
    damage(checkpoint_path(trained.state_dir, 3))
    with pytest.raises(FormatError, match=r"000003\.safetensors.*`fedwarden rollback 2`"):
        trained.start_aggregator()

    assert rollback(trained, 2).code == 0
    trained.start_aggregator()
    assert_same(trained.run_worker("a")[1].result(), expected)


def test_of_several_damaged_checkpoints_the_advice_names_the_newest_intact_one(trained):
    for number in (2, 3):
        flip_a_bit(checkpoint_path(trained.state_dir, number), -1)
    with pytest.raises(FormatError, match="`fedwarden rollback 1`"):
        trained.start_aggregator()
    assert rollback(trained, 1).code == 0


@pytest.mark.parametrize(
    ("old", "new"), [(b"fedwarden.format", b"fedwarden.formbt"), (b'format":"1', b'format":"0')]
)
def test_a_checkpoint_whose_format_is_damaged_is_no_plain_model(trained, old, new):
    path = checkpoint_path(trained.state_dir, 3)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(FormatError, match=r"lacks a valid fedwarden\.format"):
        load_model(path)


def test_a_checkpoint_that_a_rollback_undid_is_not_taken_for_its_successor(trained):
    assert rollback(trained, 2).code == 0
    trained.start_aggregator(seed=1)
    trained.run_worker("a")[1].result()
    trained.stop_aggregator()
    shutil.copy(
        trained.state_dir / "rolled-back/1/000003.safetensors", trained.state_dir / "checkpoints"
    )
    with pytest.raises(FormatError, match="not the one that this run wrote after round 3"):
        trained.start_aggregator()


@pytest.mark.parametrize("name", ["journal.sqlite", "checkpoints/000003.safetensors"])
def test_export_refuses_what_the_aggregator_would(trained, tmp_path, name):
    earlier = checkpoint_path(trained.state_dir, 1).read_bytes()
    (trained.state_dir / name).write_bytes(b"" if "journal" in name else earlier)
    refusal = fedwarden("export", tmp_path / "out", "--state-dir", trained.state_dir).refusal
    assert f"`fedwarden rollback {3 if 'journal' in name else 2}`" in refusal
    assert not (tmp_path / "out").exists()


def test_a_rule_does_not_go_on_without_the_earlier_model_that_it_needs(trained):
    checkpoint_path(trained.state_dir, 2).unlink()
    with pytest.raises(FormatError, match=r"000002\.safetensors.*`fedwarden rollback 3`"):
        trained.start_aggregator(rule="centered-clipping", rounds=4)
    assert rollback(trained, 3).code == 0
    trained.start_aggregator()
    trained.run_worker("a")[1].result()


def test_a_new_folder_starts_a_new_run_after_one_that_was_completed(trained):
    shutil.rmtree(trained.state_dir)
    trained.start_aggregator()
    trained.site("a").await_order()
    trained.stop_aggregator()
    trained.start_aggregator()
    trained.run_worker("a")[1].result()
    assert trained.records()["a"].reviews == 6


def test_a_damaged_update_is_asked_for_again(tmp_path):
    with InProcess(tmp_path, quorum=2) as federation:
        first, second = federation.sites("ab")
        assert first.play()
        federation.stop_aggregator()
        flip_a_bit(federation.spooled()[0], 0)
        federation.start_aggregator()

        assert federation.status().received == 0
        assert first.play()
        assert second.play()
        federation.wait_for_round(1)


def test_an_update_that_is_stored_after_its_round_closed_is_late_and_removed(tmp_path, monkeypatch):
    def slow_for_c(store, writer, path, key):
        if key == store.key(c.order.task_id, "c"):
            federation.wait_for_round(1)
        commit(store, writer, path, key)

    commit = UpdateStore._commit
    monkeypatch.setattr(UpdateStore, "_commit", slow_for_c)
    with InProcess(tmp_path, quorum=2, min_clients=3, deadline_seconds=0.5) as federation:
        a, b, c = federation.sites("abc")
        result = c.train()
        late = in_background(lambda: c.submit(result))
        wait_until(lambda: federation.spooled("*.partial"))
        assert a.play()
        assert b.play()
        assert not late.result(120)
        federation.wait_for(lambda status: status.phase == "finished")
        assert federation.spooled() == []


def test_a_checkpoint_that_is_lost_during_a_review_gets_one_advice(tmp_path):
    with InProcess(tmp_path, quorum=1, rounds=2, server_optimizer="momentum") as federation:
        site = federation.site("a")
        assert site.play()
        result = site.train()
        (federation.state_dir / "optimizer/000001.safetensors").unlink()
        assert site.submit(result)
        problem = federation.wait_for(lambda status: "optimizer" in status.problem).problem
    assert re.findall("`fedwarden (.*?)`", problem) == ["rollback 0"]


def test_a_second_rollback_keeps_what_the_first_set_aside(trained):
    undone = [checkpoint_path(trained.state_dir, number).read_bytes() for number in (3, 2)]
    assert [rollback(trained, number).code for number in (2, 1)] == [0, 0]
    aside = sorted(trained.state_dir.glob("rolled-back/*/0*.safetensors"))
    assert [path.read_bytes() for path in aside] == undone


def test_a_rollback_keeps_reputations_and_the_undone_models_and_uses_new_ids(trained):
    undone = checkpoint_path(trained.state_dir, 3).read_bytes()
    assert "from round 3 to round 1" in rollback(trained, 1).out
    assert (trained.state_dir / "rolled-back/1/000003.safetensors").read_bytes() == undone
    assert not (trained.state_dir / "model.safetensors").exists()

    trained.start_aggregator()
    site = trained.site("a")
    assert site.await_order().round == 2
    assert_same(site.session.model(site.order.task_id), trained.checkpoint(1))
    assert site.play()
    assert [each.round for each in trained.wait_for_round(2).history] == [1, 2]
    assert len({ruling.request_id for ruling in trained.rulings()}) == 4
    assert trained.records()["a"].reviews == 4


def test_a_rollback_to_a_missing_or_damaged_round_changes_nothing(trained):
    flip_a_bit(checkpoint_path(trained.state_dir, 1), -1)
    assert "It has these rounds: 0, 1, 2, 3." in rollback(trained, 9).refusal
    assert "checksum does not match" in rollback(trained, 1).refusal
    trained.start_aggregator()
    assert trained.status().finished_rounds == 3
