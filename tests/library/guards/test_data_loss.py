"""A `LocalGuard` whose file goes backwards under it."""

import sqlite3
from contextlib import closing

import pytest

from fedwarden import LocalGuard, UnavailableError, Update, admin
from support.steps import small_model, stepping


def copy(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def test_a_store_that_lost_a_ban_admits_and_reviews_nobody(tmp_path):
    path, backup, model = tmp_path / "store.sqlite", tmp_path / "backup.sqlite", small_model()
    updates = [Update("a", stepping(1)(model))]
    with LocalGuard(policy="none", store=path) as guard:
        guard.judge(model, updates)
        copy(path, backup)
        admin.ban(guard.store, "default", "a", operator="test", reason="A test.")
        copy(backup, path)
        for call in (lambda: guard.eligible(["a"]), lambda: guard.judge(model, updates)):
            with pytest.raises(UnavailableError, match="Rounds hold"):
                call()
