"""One suite for every store."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest

from fedwarden import admin
from fedwarden.errors import ConflictError
from fedwarden.stores import SqliteStore
from fedwarden.stores.lineage import Lineage, Position
from fedwarden.stores.records import Action, Change, ClientRecord, Entry, FederationRecord, Snapshot
from fedwarden.stores.remote import RemoteStore
from fedwarden.verdicts import Refusal
from fedwarden_reputation.redis_store import RedisStore
from support.detector import reputation
from support.records import AWKWARD_IDS, RECORD, SCREENING, review_change, review_entry
from support.redis_server import RedisServer

RETENTION = 120


@pytest.fixture(scope="module")
def redis_urls(tmp_path_factory):
    """An empty database for each test."""
    with RedisServer(tmp_path_factory.mktemp("redis"), "--databases", 100) as server:
        yield (f"redis://127.0.0.1:{server.port}/{number}" for number in itertools.count())


@pytest.fixture(params=["memory", "sqlite", "redis", "remote"])
def store(request, tmp_path, redis_urls):
    with ExitStack() as stack:
        if request.param == "redis":
            store = RedisStore(next(redis_urls), retention=RETENTION)
        elif request.param == "remote":
            server = stack.enter_context(reputation(retention=RETENTION))
            store = RemoteStore(server.address)
        else:
            path = tmp_path / "store.sqlite" if request.param == "sqlite" else ":memory:"
            store = SqliteStore(path, retention=RETENTION)
        yield stack.enter_context(closing(store))


def long_history(length):
    entries = tuple(review_entry(revision) for revision in range(1, length + 1))
    return Change(0, FederationRecord(length, length), {}, entries)


def test_a_vouch_is_kept_for_one_client_of_one_federation_until_it_is_withdrawn(store):
    why, vouched = {"operator": "Zoë", "reason": "Another scanner."}, ClientRecord(vouched=True)
    for federation in "fg":
        admin.ban(store, federation, "b", **why)
    admin.vouch(store, "f", "a", **why)
    admin.ban(store, "g", "a", **why)
    for brief in (False, True):
        clients = store.read("f", ["a", "b"], brief=brief).clients
        assert clients == {"a": vouched, "b": ClientRecord(banned=True)}
    assert not store.read("g", ["a"]).client("a").vouched
    admin.import_federation(store, "copy", admin.export_federation(store, "f"))
    admin.vouch(store, "f", "a", withdraw=True, **why)
    assert store.read("f", ["a"]).clients == {"a": ClientRecord()}
    assert store.read("copy", ["a"]).clients == {"a": vouched}
    assert [entry.event.kind for entry in store.history("f")] == ["ban", "vouch", "unvouch"]


def test_an_unknown_federation_is_empty(store):
    assert store.read("f", ["a"], "request-1") == Snapshot(FederationRecord())
    assert (store.client_ids("f"), store.history("f")) == ([], [])


def test_a_commit_is_read_back_exactly_and_only_as_far_as_asked(store):
    change = review_change(1, ["a", "b"])
    store.commit("f", change)
    expected = Snapshot(change.federation, {"a": RECORD}, {}, change.entries[0])
    assert store.read("f", ["a", "stranger"], "request-1") == expected
    assert store.read("f", []) == Snapshot(change.federation)
    assert store.read("f", [], "request-2").recorded is None


@pytest.mark.parametrize("revision", [1, 3])
def test_a_commit_on_another_revision_writes_nothing(store, revision):
    store.commit("f", first := review_change(1))
    with pytest.raises(ConflictError, match="revision 1"):
        store.commit("f", review_change(revision, ["b"]))
    assert store.read("f", ["a", "b"]) == Snapshot(first.federation, {"a": RECORD})
    assert (store.client_ids("f"), store.history("f")) == (["a"], [*first.entries])


def test_a_lineage_is_written_only_over_the_expected_step_and_outlasts_other_commits(store):
    lineage = Lineage("i", 4, (1, 2**32 - 1), "r", ("",), (Position("j", 3, 2, 1, "s"),))
    store.commit("f", Change(0, FederationRecord(), lineage=lineage))
    with pytest.raises(ConflictError, match="lineage"):
        store.commit("f", replace(review_change(1), lineage=Lineage("k", 1)))
    assert store.read("f", ["a"]) == Snapshot(FederationRecord())
    assert store.read("f", []).lineage == lineage
    assert store.read("g", []).lineage == Lineage()
    admin.ban(store, "f", "a", operator="Zoë", reason="Left the study.")
    assert store.read("f", []).lineage.missed == lineage.missed


def test_a_change_that_restores_replaces_the_history(store):
    store.commit("f", long_history(5))
    lineage, entries = store.read("f", []).lineage, (review_entry(2),)
    store.commit("f", Change(5, FederationRecord(2), {}, entries, lineage, lineage.step, True))
    assert store.history("f") == [*entries]
    assert store.read("f", [], "request-4") == Snapshot(FederationRecord(2))


def test_of_racing_commits_exactly_one_applies(store):
    def race(name):
        try:
            store.commit("f", review_change(1, [name]))
        except ConflictError:
            return None
        return name

    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(race, "abcdefgh"))
    assert store.client_ids("f") == [winner]


def test_a_screening_is_replaced_and_disturbs_neither_revision_nor_record(store):
    store.record_screening("f", "a", replace(SCREENING, accepted=True))
    store.commit("f", change := review_change(1))
    assert store.read("f", ["a"]).screenings["a"].accepted
    store.record_screening("f", "a", SCREENING)
    assert store.read("f", ["a"]) == Snapshot(change.federation, {"a": RECORD}, {"a": SCREENING})


def test_a_brief_read_leaves_out_only_memory_and_embeddings(store):
    store.commit("f", change := review_change(1))
    store.record_screening("f", "a", SCREENING)
    assert store.read("f", ["a"], brief=True) == Snapshot(
        change.federation,
        {"a": replace(RECORD, memory={})},
        {"a": replace(SCREENING, embedding=())},
    )


def test_notes_that_a_commit_drops_are_gone(store):
    store.commit("f", review_change(1))
    store.commit("f", replace(review_change(2), clients={"a": ClientRecord()}))
    assert store.read("f", ["a"]).clients == {"a": ClientRecord()}


def test_ids_stay_text_and_are_paged_in_the_order_of_their_bytes(store):
    names = [*AWKWARD_IDS, "a", "A", "007", "7", "a\0b", "(a", "+", "-", "\uff5e", "😀", " "]
    store.commit("f", review_change(1, names[1:]))
    store.record_screening("f", names[0], SCREENING)
    pages = [""]
    while page := store.client_ids("f", pages[-1], 3):
        assert len(page) <= 3
        pages += page
    assert pages[1:] == sorted(names, key=str.encode)
    assert set(store.read("f", names).clients) == set(names[1:])


def test_federations_with_lookalike_names_share_nothing(store):
    names = ["f", "F", "f}:clients", "f%7D%3Aclients", "f:ids", "*"]
    for name in names:
        store.commit(name, review_change(1, [f"of {name}"]))
    for name in names:
        assert store.client_ids(name) == [f"of {name}"]
        assert [list(entry.event.verdicts) for entry in store.history(name)] == [[f"of {name}"]]


def test_history_is_paged_oldest_first_and_pruned_with_its_request_ids(store):
    store.commit("f", long_history(RETENTION + 5))
    store.commit("f", review_change(RETENTION + 6))
    assert store.history("f", limit=1000) == [review_entry(n) for n in range(7, RETENTION + 7)]
    assert [entry.revision for entry in store.history("f", 8, 3)] == [9, 10, 11]
    assert store.read("f", [], "request-6").recorded is None
    assert store.read("f", [], "request-7").recorded == review_entry(7)


def test_operators_actions_outlast_the_reviews_around_them(store):
    change = long_history(RETENTION + 5)
    bans = [Entry(number, 5.0, Action("ban", "a", "Zoë", "Left.")) for number in (2, 7)]
    entries = {entry.revision: entry for entry in (*change.entries, *bans)}
    store.commit("f", Change(0, change.federation, {}, tuple(entries.values())))
    for number in range(RETENTION + 6, RETENTION + 10):
        store.commit("f", review_change(number))
    assert store.history("f", limit=1000) == bans + [
        review_entry(number) for number in range(10, RETENTION + 10)
    ]


def test_the_rounds_of_refusals_are_read_back_from_an_export_of_format_3(store):
    text = (Path(__file__).parents[2] / "fixtures" / "reputations-3.json").read_text("utf-8")
    admin.import_federation(store, "f", text)
    for brief in (False, True):
        assert store.read("f", ["a"], brief=brief).screenings["a"].refusals == (
            Refusal(1, 6, SCREENING.reasons),
            Refusal(9, None, SCREENING.reasons),
        )


def test_a_round_larger_than_a_grpc_message_is_one_commit(store):
    names = [f"{number:04}".ljust(1024, "x") for number in range(4200)]
    store.commit("f", change := review_change(1, names))
    snapshot = store.read("f", names, "request-1")
    assert snapshot == Snapshot(change.federation, change.clients, {}, change.entries[0])
    assert store.history("f") == [*change.entries]
    assert store.client_ids("f", limit=5000) == names


def test_an_export_from_sqlite_is_imported_whole(store):
    with closing(SqliteStore()) as source:
        source.commit("old", review_change(1, AWKWARD_IDS))
        source.record_screening("old", "screened", SCREENING)
        admin.ban(source, "old", "b", operator="Zoë", reason="Left the study.")
        text = admin.export_federation(source, "old")
    admin.import_federation(store, "new", text)
    assert admin.export_federation(store, "new") == text
