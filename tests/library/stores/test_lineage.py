"""A reader is held exactly when the store lacks something that it saw."""

import random
import shutil
from contextlib import closing

import pytest

from fedwarden import admin
from fedwarden.errors import FormatError, InputError
from fedwarden.stores import SqliteStore
from fedwarden.stores.bookmark import Bookmark
from fedwarden.stores.data_loss import verify_position
from fedwarden.stores.lineage import Lineage, Position
from fedwarden.stores.rollback_detector import RollbackDetector
from fedwarden.wire.status import HeldError
from support.records import review_change

WHY = {"operator": "Zoë", "reason": "A test."}


@pytest.mark.parametrize("seed", range(20))
def test_a_history_covers_its_own_past_and_no_other_branch(seed):
    rng = random.Random(seed)
    nodes = [(Lineage(), 0, frozenset({0}))]
    for number in range(1, 60):
        lineage, revision, past = rng.choice(nodes[-5:] + nodes[:1])
        nodes.append((lineage.advanced(), revision + rng.randrange(2), past | {number}))
    for lineage, revision, past in nodes:
        covered = {
            n
            for n, (seen, at, _) in enumerate(nodes)
            if lineage.covers(revision, seen.position(at))
        }
        assert covered == past


def test_a_reader_that_was_away_for_long_is_still_covered():
    lineage = first = Lineage().advanced()
    for _ in range(1000):
        lineage = lineage.advanced()
    assert len(lineage.marks) < 1000
    assert lineage.covers(1001, first.position(1))
    assert not lineage.covers(1001, Lineage().advanced().position(1))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "store.sqlite"


@pytest.fixture
def store(file):
    """At revision 3, with a copy of the file and an export from each revision."""
    with closing(RollbackDetector(SqliteStore(file))) as store:
        for revision in (1, 2, 3):
            store.commit("f", review_change(revision))
            shutil.copy(file, file.with_name(f"{revision}.sqlite"))
            file.with_name(f"{revision}.json").write_text(admin.export_federation(store, "f"))
        yield store


def restore(store, file, revision):
    admin.import_federation(store, "f", file.with_name(f"{revision}.json").read_text())


def held(store):
    return store.read("f", []).position is None


@pytest.mark.parametrize(
    "lose",
    [
        lambda file: file.unlink(),
        lambda file: file.write_bytes(b""),
        lambda file: shutil.copy(file.with_name("2.sqlite"), file),
        lambda file: file.with_name("2.sqlite").replace(file),
    ],
    ids=["deleted", "emptied", "overwritten", "replaced"],
)
def test_a_file_that_is_lost_while_it_is_open_holds_until_it_is_restored(store, file, lose):
    history = store.history("f")
    lose(file)
    with pytest.raises(HeldError, match="reputation import FILE --federation=f"):
        store.commit("f", review_change(store.store.read("f", []).federation.revision + 1))
    with pytest.raises(InputError, match="Nothing is exported"):
        admin.export_federation(store, "f")
    restore(store, file, 3)
    store.commit("f", review_change(4))
    assert store.history("f")[:3] == history


def test_an_older_export_is_imported_and_the_hold_stays_until_a_newer_one_is(store, file):
    file.unlink()
    restore(store, file, 2)
    assert held(store)
    with pytest.raises(InputError, match="has 1 reviews, and the store still has 2"):
        restore(store, file, 1)
    restore(store, file, 3)
    assert not held(store)
    with pytest.raises(InputError, match="already has a history"):
        restore(store, file, 3)


def test_a_stranger_s_position_does_not_make_an_old_export_replace_a_sound_store(store, file):
    with pytest.raises(HeldError):
        verify_position(store, "f", Position("another run", 1, 1))
    with pytest.raises(InputError, match="the store still has 3"):
        restore(store, file, 2)
    admin.accept_loss(store, "f", **WHY)
    assert verify_position(store, "f", Position("another run", 1, 1)).revision == 4


def test_a_ban_during_the_hold_outlasts_the_import(store, file):
    file.unlink()
    admin.ban(store, "f", "late", **WHY)
    restore(store, file, 3)
    assert not held(store)
    assert store.read("f", ["late"]).client("late").banned
    assert [entry.revision for entry in store.history("f")] == [1, 2, 3, 4]


def test_accepting_frees_every_reader_and_a_second_loss_holds_again(store, file):
    with pytest.raises(InputError, match="not on hold"):
        admin.accept_loss(store, "f", **WHY)
    seen = verify_position(store, "f", Position())
    shutil.copy(file.with_name("1.sqlite"), file)
    admin.accept_loss(store, "f", **WHY)
    assert verify_position(store, "f", seen).revision == 2
    assert store.history("f")[-1].event.kind == "accept"
    shutil.copy(file.with_name("1.sqlite"), file)
    assert held(store)


def test_a_store_without_an_identity_is_checked_by_its_revision_and_gains_one(file):
    with closing(SqliteStore(file)) as plain:
        plain.commit("f", review_change(1))
        before, store = file.read_bytes(), RollbackDetector(plain)
        seen = verify_position(store, "f", Position())
        assert (seen, file.read_bytes()) == (Position(revision=1), before)
        store.commit("f", review_change(2))
        assert verify_position(store, "f", seen).identity
        file.unlink()
        with pytest.raises(HeldError):
            verify_position(plain, "f", seen)


def test_a_bookmark_outlasts_its_reader_and_ignores_a_late_answer(tmp_path):
    file, first, second = tmp_path / "bookmark", Position("i", 1, 1), Position("i", 2, 2)
    bookmark = Bookmark(file)
    bookmark.advance(Position(), second)
    bookmark.advance(Position(), first)
    assert Bookmark(file).position == second
    file.write_text('{"version": 1, "position": {"revision": "two"}}')
    with pytest.raises(FormatError, match="is damaged"):
        Bookmark(file)
