"""State folders that earlier commits left in the middle of a round open whole."""

import json
import resource
import shutil
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from fedwarden.cluster.bucket import StorageError
from fedwarden.errors import FormatError
from fedwarden.stores.bookmark import Bookmark
from fedwarden_aggregator.checkpoints import load_model
from fedwarden_aggregator.journal import Journal
from fedwarden_aggregator.migrations import migrate_updates
from fedwarden_serving.update_store import UpdateStore
from support.commands import fedwarden
from support.deployment import write_config
from support.federation import InProcess
from support.inbox import Inbox
from support.stored_runs import STAGES, check_run_goes_on, fixture, restore, train
from support.tensors import assert_same

COMMITS = "239a561", "215f521", "1373b56"


def events(logs):
    return [log["event"] for log in logs]


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("commit", COMMITS)
def test_the_run_ends_with_the_model_and_the_history_of_the_commit_that_began_it(
    tmp_path, commit, stage
):
    with capture_logs() as logs, InProcess(tmp_path, **restore(commit, stage, tmp_path)) as run:
        check_run_goes_on(run, commit, stage)
    assert not {"update_asked_for_again", "optimizer_starts_afresh"} & {*events(logs)}


@pytest.mark.parametrize("commit", COMMITS)
def test_updates_are_migrated_once_and_a_rollback_reaches_the_old_checkpoints(tmp_path, commit):
    settings = restore(commit, "collecting", tmp_path)
    with capture_logs() as logs, InProcess(tmp_path, **settings) as run:
        migrated = {path: path.read_bytes() for path in run.spooled()}
        run.stop_aggregator()
        run.start_aggregator()
        assert {path: path.read_bytes() for path in run.spooled()} == migrated
        assert events(logs).count("update_migrated") == len(migrated) == 2

        run.stop_aggregator()
        assert fedwarden("rollback 1 --state-dir", run.state_dir).code == 0
        run.start_aggregator(rounds=2, deadline_seconds=0.5)
        a, b = run.sites("ab")
        assert a.play(train(1))
        assert b.play(train(3))
        run.wait_for_round(2)
    old = fixture(commit) / "collecting/state/checkpoints/000002.safetensors"
    assert_same(run.checkpoint(2), load_model(old).arrays)


def flip_a_bit(path, other):
    content = path.read_bytes()
    path.write_bytes(bytes([content[0] ^ 1]) + content[1:])


@pytest.mark.parametrize(
    "damage",
    [flip_a_bit, lambda path, other: shutil.copy(other, path), lambda path, _: path.write_text("")],
    ids=["one bit", "another client's", "emptied"],
)
def test_the_migration_gives_no_damaged_update_a_new_checksum(tmp_path, damage):
    settings = restore("1373b56", "reviewing", tmp_path)
    path, other, _ = sorted(tmp_path.glob("state/updates/*"))
    damage(path, other)
    damaged = path.read_bytes()
    refusal = f"{path.name}, is damaged.*`fedwarden rollback 2`"
    with pytest.raises(FormatError, match=refusal), InProcess(tmp_path, **settings):
        pass
    assert path.read_bytes() == damaged


def test_a_migration_that_cannot_write_loses_no_update(tmp_path):
    settings, state = restore("1373b56", "reviewing", tmp_path), tmp_path / "state"
    with closing(Journal(state / "journal.sqlite", None, copy=True)) as journal:
        progress = journal.progress()
    before = {path: path.read_bytes() for path in (state / "updates").iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(StorageError, match="Cannot write"):
            migrate_updates(UpdateStore(state), progress.request_id, progress.clients)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in (state / "updates").iterdir()} == before
    with InProcess(tmp_path, **settings) as run:
        check_run_goes_on(run, "1373b56", "reviewing")


@pytest.mark.parametrize("commit", COMMITS[1:])
def test_export_finds_the_same_best_model_and_changes_no_file(tmp_path, commit):
    state, out = tmp_path / "state", tmp_path / "best.safetensors"
    table = restore(commit, "collecting", tmp_path) | {"state_dir": state}
    config = write_config(tmp_path / "fedwarden.toml", {"aggregator": table})
    before = {path: path.read_bytes() for path in state.rglob("*.*")}
    assert fedwarden("export --best", out, "--config", config).code == 0
    assert_same(load_model(out).arrays, load_model(fixture(commit) / "best.safetensors").arrays)
    assert {path: path.read_bytes() for path in state.rglob("*.*")} == before


def test_the_bookmark_opens_and_the_event_that_was_waiting_is_delivered(tmp_path):
    settings = restore("1373b56", "collecting", tmp_path)
    assert Bookmark(tmp_path / "state/store.json").position.last_review.startswith("round-2-of-2")
    (waiting,) = json.loads((tmp_path / "state/webhook.json").read_text())["outgoing"]
    with Inbox() as inbox, InProcess(tmp_path, receiver=inbox.receiver(), **settings):
        inbox.wait_for("training.finished")
    assert inbox.events == [json.loads(waiting)]
