import codecs
import json
from contextlib import closing
from pathlib import Path

import pytest

from fedwarden import LocalGuard, RemoteGuard
from fedwarden.stores.remote import RemoteStore
from support.commands import fedwarden
from support.detector import detector, reputation, small_round
from support.records import AWKWARD_IDS, RECORD, SCREENING
from support.redis_server import RedisServer

FIXTURE = Path(__file__).parents[1] / "fixtures" / "reputations-1.json"


def test_a_federation_moves_from_sqlite_to_redis_and_goes_on_as_if_it_had_stayed(tmp_path):
    sqlite, file = tmp_path / "old.sqlite", tmp_path / "export.json"
    base, updates = small_round(*AWKWARD_IDS)
    updates[0].weights["w"] *= -50
    with LocalGuard(store=sqlite) as stayed, RedisServer(tmp_path / "redis") as redis:
        before = [stayed.judge(base, updates, request_id=name) for name in "ab"]
        assert fedwarden("reputation export", file, "--store", sqlite).code == 0
        with (
            reputation(redis_url=redis.url) as store,
            detector(reputation=store.address) as server,
            RemoteGuard(server.address) as moved,
        ):
            line = f"reputation import --address {server.address}"
            assert fedwarden(line, file).code == 0
            assert moved.judge(base, updates, request_id="b") == before[1]
            for name in "cdef":
                ruling = moved.judge(base, updates, request_id=name)
                assert ruling == stayed.judge(base, updates, request_id=name)
            assert "already has a history" in fedwarden(line, file).refusal


def test_an_export_of_format_1_is_read_after_windows_saved_it(tmp_path):
    file, name = tmp_path / "export.json", AWKWARD_IDS[0]
    file.write_bytes(codecs.BOM_UTF8 + FIXTURE.read_bytes().replace(b"\n", b"\r\n"))
    with reputation() as server, closing(RemoteStore(server.address)) as store:
        assert fedwarden(f"reputation import --address {server.address}", file).code == 0
        snapshot = store.read("default", [name])
        assert (snapshot.clients, snapshot.screenings) == ({name: RECORD}, {name: SCREENING})
        assert len(store.history("default")) == 2


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda text: text[:500], "not a whole export"),
        (lambda text: "{}", "no format_version"),
        (lambda text: json.dumps(json.loads(text) | {"format_version": 6, "x": 1}), "version 6"),
    ],
)
def test_a_damaged_or_newer_export_is_refused_and_imports_nothing(tmp_path, change, named):
    (file := tmp_path / "export.json").write_text(change(FIXTURE.read_text("utf-8")), "utf-8")
    with reputation() as server, closing(RemoteStore(server.address)) as store:
        assert named in fedwarden(f"reputation import --address {server.address}", file).refusal
        assert store.client_ids("default") == []
