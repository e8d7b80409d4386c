"""What the dashboard answers while the store beneath it hangs, fails or changes."""

import json
import threading
from contextlib import closing

import pytest

from fedwarden.stores import SqliteStore
from fedwarden_operator import Overview, feed
from fedwarden_operator.overview import history
from fedwarden_operator.server import Dashboard
from support.rounds import SITES, Rounds
from support.waiting import wait_until


@pytest.fixture
def stores():
    with closing(SqliteStore()) as first, closing(SqliteStore()) as second:
        Rounds(first).play(3)
        Rounds(first).act("ban", SITES[0], "Left.")
        Rounds(first).play(3)
        Rounds(second, "xyz").play(9)
        yield [first, second]


def entries(stores):
    return lambda after, end: history(stores[0], "default", after, end)


def changes(server, until, query="after=0"):
    def answer():
        found = json.loads(server.answer("localhost", f"/changes?{query}")[2])
        return until(found) and found

    return wait_until(answer)


def test_a_store_that_is_replaced_under_it_is_read_afresh(stores):
    def read(rounds, after):
        return Overview.read(stores[0], rounds=rounds, after=after)

    with Dashboard("127.0.0.1:0", read, rounds=2, history=entries(stores)) as server:
        view = changes(server, lambda found: found["view"])["view"]
        (period,) = next(each for each in view["clients"] if each["id"] == SITES[0])["periods"]
        assert [each["number"] for each in view["rounds"]] == [5, 6]
        assert period["text"].startswith("Banned since round 4. It was banned by Zoë")
        query = f"after={view['revision']}&mark={view['mark']}"
        assert changes(server, lambda found: found["follows"], query)["view"]["rounds"] == []
        stores.reverse()
        view = changes(server, lambda found: not found["follows"], query)["view"]
    assert [each["number"] for each in view["rounds"]] == [8, 9]
    assert [each["id"] for each in view["clients"]] == list("xyz")


def test_a_read_that_hangs_or_breaks_is_never_passed_off_as_live(stores, monkeypatch):
    answering = threading.Event()

    def read(rounds, after):
        answering.wait()
        return Overview.read(stores[0], rounds=rounds, after=after)

    monkeypatch.setattr(feed, "_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(feed, "_STALE_SECONDS", 0.5)
    with Dashboard("127.0.0.1:0", read, history=entries(stores)) as server:
        assert changes(server, bool) == {"failure": "", "view": None}
        answering.set()
        changes(server, lambda found: found["view"] and not found["failure"])
        answering.clear()
        assert changes(server, lambda found: "slow to answer" in found["failure"])["view"]["rounds"]
        stores.clear()
        answering.set()
        assert changes(server, lambda found: "met an error" in found["failure"])["view"]["rounds"]
