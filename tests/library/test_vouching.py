from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from fedwarden import LocalGuard, admin
from fedwarden.errors import InputError
from fedwarden.stores import SqliteStore
from fedwarden.stores.beta import Beta
from fedwarden.stores.records import Action, Change, ClientRecord, FederationRecord
from fedwarden.verdicts import Standing
from support.detector import small_round
from support.records import RECORD, SCREENING

WHY = {"operator": "Zoë", "reason": "Another scanner."}
EXCLUDED = ClientRecord(Beta(2.5, 6), 8, 1, 30, memory={"trend": b"\x01"})


@pytest.fixture
def store():
    with closing(SqliteStore()) as store:
        store.commit("default", Change(0, FederationRecord(1, 1), {"a": EXCLUDED, "b": EXCLUDED}))
        yield store


def state(store, name):
    snapshot = store.read("default", [name])
    return snapshot.standing(name), snapshot.client(name).vouched


def test_vouching_readmits_as_a_pardon_does_and_is_recorded_once(store):
    admin.pardon(store, "default", "b", **WHY)
    for _ in range(2):
        admin.vouch(store, "default", "a", **WHY)
    clients = store.read("default", ["a", "b"]).clients
    assert clients["a"] == replace(clients["b"], vouched=True)
    assert state(store, "a") == (Standing.ACTIVE, True)
    assert [entry.event for entry in store.history("default")[1:]] == [Action("vouch", "a", **WHY)]


def test_a_refused_client_takes_part_for_as_long_as_it_is_vouched_for(store):
    store.record_screening("default", "c", SCREENING)
    guard, (base, updates) = LocalGuard(store=store), small_round(*"cdef")
    assert not guard.judge(base, updates).verdicts["c"].accepted
    admin.vouch(store, "default", "c", **WHY)
    store.record_screening("default", "c", SCREENING)
    assert guard.judge(base, updates).verdicts["c"].accepted
    assert state(store, "c") == (Standing.ACTIVE, True)
    admin.vouch(store, "default", "c", withdraw=True, **WHY)
    assert guard.judge(base, updates).verdicts["c"].reasons[0].code == "screened_out"


@pytest.mark.parametrize("actions", [(admin.ban, admin.vouch), (admin.vouch, admin.ban)])
def test_a_ban_overrules_the_mark_and_a_pardon_finds_it_intact(store, actions):
    for action in actions:
        action(store, "default", "a", **WHY)
    assert state(store, "a") == (Standing.BANNED, True)
    admin.pardon(store, "default", "a", **WHY)
    assert state(store, "a") == (Standing.ACTIVE, True)


def test_a_vouched_client_can_be_excluded_and_a_pardon_keeps_its_mark(store):
    store.commit("default", Change(1, FederationRecord(2), {"a": replace(EXCLUDED, vouched=True)}))
    assert state(store, "a") == (Standing.EXCLUDED, True)
    admin.pardon(store, "default", "a", **WHY)
    assert state(store, "a") == (Standing.ACTIVE, True)


def test_withdrawing_needs_a_known_client_and_forgives_nothing(store):
    with pytest.raises(InputError, match="knows no client 'z'"):
        admin.vouch(store, "default", "z", withdraw=True, **WHY)
    admin.vouch(store, "default", "a", withdraw=True, **WHY)
    assert (store.read("default", ["a"]).client("a"), store.history("default")) == (EXCLUDED, [])


def test_an_export_of_format_2_is_read(store):
    sample = Path(__file__).parents[1] / "fixtures" / "reputations-2.json"
    admin.import_federation(store, "copy", sample.read_text("utf-8"))
    snapshot = store.read("copy", ["a", "b"])
    assert snapshot.clients == {"a": RECORD, "b": ClientRecord(vouched=True)}
    assert (snapshot.screenings, snapshot.standing("b")) == ({"b": SCREENING}, Standing.ACTIVE)
    assert store.history("copy")[-1].event == Action("vouch", "b", **WHY)
