"""A state folder of format 1 is migrated, and a newer one is refused by name.

The fixture holds one finished round, in which "a" and "b" both sent ones, and an open round
in which "a" has sent twos.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from fedwarden import admin
from fedwarden.errors import FormatError, InputError
from fedwarden_aggregator import journal, migrations
from fedwarden_aggregator.state import StateFolder, read_journal
from support.federation import InProcess

FIXTURE = Path(__file__).parents[1] / "fixtures/aggregator-1"


@pytest.fixture
def state(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "state")


def test_training_goes_on_from_format_1(tmp_path, state):
    with InProcess(tmp_path, rounds=2, quorum=2) as federation:
        site = federation.site("b")
        assert site.session.verdict().verdict.accepted
        assert site.play(lambda task: ({"weight": 4 * task.weights["weight"]}, 1))
        assert [each.updates for each in federation.wait_for_round(2).history] == [2, 2]
        np.testing.assert_array_equal(federation.checkpoint(2)["weight"], [3, 3, 3])


def test_format_1_gains_an_identity_and_checksums_and_no_model_is_rewritten(state):
    models = {path: path.read_bytes() for path in state.glob("checkpoints/*")}
    with StateFolder(state, "default") as folder:
        run = folder.journal.progress().run
    assert {path: path.read_bytes() for path in models} == models
    shutil.copy(*sorted(models))
    with StateFolder(state, "default") as folder:
        assert folder.journal.progress().run == run != ""
        with pytest.raises(FormatError, match="not the one that this run wrote after round 1"):
            folder.current_model(None)


@pytest.mark.parametrize(
    ("folder", "reputations", "revoked"),
    [
        ("aggregator-3", "reputations-1-lineage.json", False),
        ("aggregator-4", "reputations-5.json", True),
    ],
)
def test_training_goes_on_from_a_later_format_with_its_bookmark_and_an_export(
    tmp_path, folder, reputations, revoked
):
    """In its one finished round, "a" sent ones."""
    shutil.copytree(FIXTURE.with_name(folder), tmp_path / "state")
    with InProcess(tmp_path, rounds=2, quorum=1) as federation:
        federation.wait_for(lambda status: "Rounds hold" in status.problem)
        export = FIXTURE.with_name(reputations).read_text()
        admin.import_federation(federation.store, "default", export)
        assert federation.store.read("default", ["gone"]).client("gone").revoked == revoked
        assert federation.site("a").play(lambda task: ({"weight": 2 * task.weights["weight"]}, 1))
        federation.wait_for_round(2)
        np.testing.assert_array_equal(federation.checkpoint(2)["weight"], [2, 2, 2])


def dump(state):
    with closing(sqlite3.connect(state / "journal.sqlite")) as db:
        names = [
            name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type='table'")
        ]
        tables = {name: db.execute(f"SELECT * FROM {name}").fetchall() for name in names}
        return db.execute("PRAGMA user_version").fetchone()[0], tables


def test_the_migration_keeps_every_row_and_the_sites_can_then_score(tmp_path, state):
    with closing(sqlite3.connect(state / "journal.sqlite")) as db, db:
        db.execute("UPDATE rounds SET accuracy = 0.5, loss = NULL, num_examples = 8")
    version, before = dump(state)
    StateFolder(state, "default").close()
    migrated, after = dump(state)
    assert (version, migrated) == (1, 6)
    for name, rows in before.items():
        assert [new[: len(old)] for old, new in zip(rows, after[name], strict=True)] == rows

    options = {"server_optimizer": "momentum", "best_metric": "accuracy"}
    with InProcess(tmp_path, rounds=2, quorum=2, **options) as federation:
        _, run = federation.run_worker(
            "b",
            lambda task: ({"weight": 4 * task.weights["weight"]}, 1, {"loss": 2}),
            evaluate=lambda task: (1, {"sum": task.weights["weight"].sum()}),
            min_rows=1,
        )
        run.result(120)
        status = federation.status()
    first, second = status.history
    assert status.best.summary.round == 1
    assert (first.figures("detector"), first.held_out) == ({"accuracy": 0.5}, None)
    assert second.held_out.sites["b"].metrics == {"sum": 9}
    assert list(second.training.sites) == ["b"]


def test_reading_a_copy_and_a_failed_migration_leave_format_1_as_it_is(state, monkeypatch):
    before = dump(state)
    with closing(read_journal(state, "default")) as copy:
        assert [summary.updates for summary in copy.summaries()] == [2]
    with pytest.raises(InputError, match="holds the federation 'default'"):
        StateFolder(state, "other")
    *earlier, last = migrations.JOURNAL_STEPS
    monkeypatch.setattr(migrations, "JOURNAL_STEPS", (*earlier, f"{last} SELECT * FROM missing;"))
    with pytest.raises(FormatError, match="no such table: missing"):
        StateFolder(state, "default")
    assert dump(state) == before


def replace_bytes(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def newer_journal(state):
    with closing(sqlite3.connect(state / "journal.sqlite")) as db:
        db.execute(f"PRAGMA user_version = {journal.FORMAT_VERSION + 1}")


def newer_model(state):
    replace_bytes(state / "checkpoints/000001.safetensors", b'format":"1', b'format":"2')


def newer_update(state):
    replace_bytes(next(state.glob("updates/*")), b"\1\0\0\0fwupdate", b"\3\0\0\0fwupdate")


@pytest.mark.parametrize(
    ("what", "change"),
    [("journal", newer_journal), ("model", newer_model), ("update", newer_update)],
)
def test_a_newer_format_is_refused_and_left_as_it_is(tmp_path, state, what, change):
    StateFolder(state, "default").close()
    change(state)
    before = {path: path.read_bytes() for path in state.rglob("*.*")}
    refusal = rf"The {what} .* has format version \d, .*upgrade fedwarden\.$"
    with pytest.raises(FormatError, match=refusal), InProcess(tmp_path, rounds=2):
        pass
    assert {path: path.read_bytes() for path in state.rglob("*.*")} == before
