"""With default settings, nothing leaves the history."""

import csv
from contextlib import ExitStack, closing

import pytest
import redis

from fedwarden.stores.remote import RemoteStore
from support.commands import fedwarden
from support.detector import reputation
from support.records import review_change
from support.redis_server import RedisServer

REVIEWS = 1100


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_the_audit_is_whole_after_1100_reviews(tmp_path, kind):
    with ExitStack() as stack:
        settings = {"sqlite_path": tmp_path / "s.sqlite"}
        if kind == "redis":
            settings["redis_url"] = stack.enter_context(RedisServer(tmp_path)).url
        address = stack.enter_context(reputation(**settings)).address
        store = stack.enter_context(closing(RemoteStore(address)))
        for number in range(1, REVIEWS + 1):
            store.commit("default", review_change(number))
        told = fedwarden("history --address", address, "--out", tmp_path / "audit.csv")
        assert "no longer" not in told.out
        listed = fedwarden("clients --address", address).out
        assert "cover the latest 1,000 of 1,100 history entries" in " ".join(listed.split())
        for flags, counted in (("", 1000), ("--last 2000", REVIEWS)):
            found = fedwarden(f"clients --json {flags} --address", address).json
            assert found["clients"][0]["rejected"] == counted
            assert found["uncounted_entries"] == REVIEWS - counted
        assert store.read("default", [], "request-1").recorded.revision == 1
        if kind == "redis":
            with closing(redis.Redis.from_url(settings["redis_url"])) as client:
                assert client.dbsize() == 6
    with (tmp_path / "audit.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [int(row["round"]) for row in csv.DictReader(file)] == list(range(1, REVIEWS + 1))
