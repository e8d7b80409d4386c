"""A state folder of format 1 stays readable, and a newer one is refused by name.

The fixture holds one finished round, in which "a" and "b" both sent ones, and an open round
in which "a" has sent twos.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from fedwarden.errors import FormatError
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


def replace_bytes(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def newer_journal(state):
    with closing(sqlite3.connect(state / "journal.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")


def newer_model(state):
    replace_bytes(state / "checkpoints/000001.safetensors", b'format":"1', b'format":"2')


def newer_update(state):
    replace_bytes(next(state.glob("updates/*")), b"\1\0\0\0fwupdate", b"\2\0\0\0fwupdate")


@pytest.mark.parametrize(
    ("what", "change"),
    [("journal", newer_journal), ("model", newer_model), ("update", newer_update)],
)
def test_a_newer_format_is_refused_and_left_as_it_is(tmp_path, state, what, change):
    change(state)
    before = {path: path.read_bytes() for path in state.rglob("*.*")}
    refusal = rf"The {what} .* has format version 2, .*upgrade fedwarden\.$"
    with pytest.raises(FormatError, match=refusal), InProcess(tmp_path, rounds=2):
        pass
    assert {path: path.read_bytes() for path in state.rglob("*.*")} == before
