"""Stores and exports of older formats open whole, and reviews go on from them."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import redis

from fedwarden import admin
from fedwarden.errors import FormatError
from fedwarden.policies import Hardened
from fedwarden.policies.hardened.policy import SIGNALS
from fedwarden.stores import SqliteStore
from fedwarden.stores.bookmark import Bookmark
from fedwarden.stores.data_loss import verify_position
from fedwarden.stores.migrations import migrate_redis
from fedwarden_reputation.redis_store import RedisStore
from support.redis_server import RedisServer
from support.stored_federation import FEDERATION, FIXTURES, guard_over, judge, load_redis

COMMITS = ("239a561", "215f521", "1373b56")
LATEST = FIXTURES / "stores-1373b56"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def raw(server):
    with redis.Redis.from_url(server.url) as client:
        client.flushall()
        yield client


@pytest.fixture
def opened(server, raw, tmp_path):
    """A function from a sample and one of its forms to a store."""

    def open_sample(sample, form):
        if form == "redis":
            load_redis(raw, sample / "redis.json")
            return stack.enter_context(closing(RedisStore(server.url)))
        place = shutil.copy(sample / "store.sqlite", tmp_path) if form == "sqlite" else ":memory:"
        store = stack.enter_context(closing(SqliteStore(place)))
        if form == "export":
            admin.import_federation(store, FEDERATION, (sample / "export.json").read_text("utf-8"))
        return store

    with ExitStack() as stack:
        yield open_sample


def content(export):
    """An export without its version and its lineage, which differs between a sample's stores."""
    found = json.loads(export)
    del found["format_version"]
    found["snapshot"].pop("lineage", None)
    found["snapshot"]["federation"]["memory"].pop("fedwarden.lineage", None)
    return found


def gist(codes):
    """Which signals make a strike is the policy's matter, and does not follow from the store."""
    return {"strike" if code in (*SIGNALS, "unproven") else code for code in codes}


@pytest.mark.parametrize("form", ["sqlite", "redis", "export"])
@pytest.mark.parametrize("commit", COMMITS)
def test_everything_is_kept_and_reviews_go_on_as_they_did_before(opened, commit, form):
    store = opened(sample := FIXTURES / f"stores-{commit}", form)
    expected = content((sample / "export.json").read_text("utf-8"))
    for entry in expected["entries"]:
        if commit == "1373b56" and "ruling" in entry:
            entry["evidence_version"] = 1
            for figures in (one.get("evidence", {}) for one in entry["ruling"]["verdicts"]):
                for name in ("gain", "recent_gain"):
                    repeated = figures.pop(name.replace("gain", "calibrated_gain"), None)
                    assert repeated == figures.get(name)
    assert content(admin.export_federation(store, FEDERATION)) == expected

    guard = guard_over(store, Hardened(key="unused"))
    key = store.read(FEDERATION, []).federation.memory.get("key")
    assert (key is not None) == (commit == "1373b56")
    assert judge(guard, 8) == store.history(FEDERATION)[-1].event
    assert guard.eligible(["b", "late", "blank", "intruder", "poisoner"]) == ["b", "late"]
    for number, before in enumerate(json.loads((sample / "next.json").read_text("utf-8")), 9):
        ruling = judge(guard, number)
        assert (ruling.round, ruling.verdicts.keys()) == (number, before.keys())
        for name, (standing, codes, weight, scale, reputation) in before.items():
            verdict = ruling.verdicts[name]
            assert verdict.standing == standing
            found = [verdict.weight, verdict.reputation]
            assert found == pytest.approx([weight, reputation], abs=1e-5)
            # The samples' policy bounded a client's first three accepted updates more tightly.
            tighter = {"clipped"} if scale < 0.5 else set()
            assert gist(each.code for each in verdict.reasons) - tighter == gist(codes) - tighter
            assert verdict.scale == pytest.approx(scale, abs=1e-5) or (
                tighter and verdict.scale > scale
            )
    assert key in (None, store.read(FEDERATION, []).federation.memory["key"])


@pytest.mark.parametrize("form", ["sqlite", "redis", "export"])
def test_a_bookmark_still_matches_its_store(opened, form):
    seen = Bookmark(LATEST / f"bookmark-{form.replace('export', 'sqlite')}.json").position
    assert (seen.revision, seen.last_review) == (10, "round-8")
    assert verify_position(opened(LATEST, form), FEDERATION, seen) == seen


@pytest.mark.parametrize("form", ["sqlite", "redis"])
def test_events_that_waited_for_the_webhook_still_wait(opened, form):
    with opened(LATEST, form).outgoing(100, 10) as bodies:
        clients = [json.loads(body)["data"]["client"] for body in bodies]
    assert clients == ["blank", "late", "late", "flipper", "intruder", "poisoner", "flipper"]


def test_a_file_is_migrated_once(opened, tmp_path):
    opened(LATEST, "sqlite").close()
    migrated = (file := tmp_path / "store.sqlite").read_bytes()
    assert migrated != (LATEST / "store.sqlite").read_bytes()
    SqliteStore(file).close()
    assert file.read_bytes() == migrated


def test_a_migration_that_fails_leaves_the_file_as_it_was(tmp_path):
    file = tmp_path / "store.sqlite"
    with closing(sqlite3.connect(shutil.copy(LATEST / "store.sqlite", file))) as db:
        db.execute("CREATE TRIGGER t BEFORE UPDATE ON history BEGIN SELECT RAISE(ABORT, 'no'); END")
    before = file.read_bytes()
    with pytest.raises(FormatError):
        SqliteStore(file)
    assert file.read_bytes() == before


def test_a_damaged_entry_does_not_keep_the_rest_from_opening(tmp_path):
    file = shutil.copy(LATEST / "store.sqlite", tmp_path)
    with closing(sqlite3.connect(file)) as db, db:
        db.execute("UPDATE history SET entry = x'ff' WHERE revision = 1")
    with closing(SqliteStore(file)) as store:
        assert len(store.history(FEDERATION, after=1)) == 9
        with pytest.raises(FormatError, match="damaged"):
            store.history(FEDERATION)


@pytest.mark.parametrize("form", ["sqlite", "redis"])
def test_a_backup_that_is_restored_under_an_open_store_is_migrated_too(opened, raw, tmp_path, form):
    store = opened(LATEST, form)
    admin.vouch(store, FEDERATION, "flipper", operator="Zoë", reason="A test.", withdraw=True)
    raw.flushall()
    load_redis(raw, LATEST / "redis.json")
    shutil.copy(LATEST / "store.sqlite", tmp_path)
    assert store.read(FEDERATION, ["flipper"]).client("flipper").vouched


def test_a_slow_replica_undoes_nothing_that_followed_a_faster_ones_migration(opened, raw):
    store, hget = opened(LATEST, "redis"), raw.hget

    def overtaken(*arguments):
        stale = hget(*arguments)
        admin.ban(store, FEDERATION, "flipper", operator="Zoë", reason="A test.")
        return stale

    raw.hget = overtaken
    migrate_redis(raw, "fedwarden:format")
    record = store.read(FEDERATION, ["flipper"]).client("flipper")
    assert (record.banned, record.vouched, raw.get("fedwarden:format")) == (True, True, b"2")


def calls(raw, command):
    return raw.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


def test_calls_that_arrive_together_share_one_migration(opened, raw):
    store = opened(LATEST, "redis")
    raw.config_resetstat()
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: store.read(FEDERATION, ["flipper"]), range(8)))
    assert all(each.client("flipper").vouched for each in found)
    assert calls(raw, "scan") == 2  # One for the clients, and one for the history.


def test_an_interrupted_migration_does_not_write_again_what_it_had_done(opened, raw):
    store = opened(LATEST, "redis")
    migrated = admin.export_federation(store, FEDERATION)
    raw.set("fedwarden:format", 1)
    raw.config_resetstat()
    assert admin.export_federation(store, FEDERATION) == migrated
    assert (calls(raw, "hset"), raw.get("fedwarden:format")) == (0, b"2")
