"""Large rounds and large federations, through the service and a real Redis."""

import random
from contextlib import closing
from dataclasses import replace

import pytest
import redis

from fedwarden import LocalGuard
from fedwarden.stores.records import Change, ClientRecord, FederationRecord, Snapshot
from fedwarden.stores.remote import RemoteStore
from fedwarden.wire import channel
from fedwarden_reputation.redis_store import RedisStore
from support.detector import reputation
from support.records import RECORD, review_change
from support.redis_server import RedisServer

NOTES = {"sketch": random.Random(0).randbytes(4096)}


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
def store(server, monkeypatch):
    """A client that keeps gRPC's default limit of 4 MiB a message."""
    monkeypatch.delitem(channel._OPTIONS, "grpc.max_receive_message_length")
    with (
        reputation(redis_url=server.url) as service,
        closing(RemoteStore(service.address)) as store,
    ):
        yield store


def test_a_round_of_2500_clients_with_4_kb_of_notes_each_is_one_commit_and_one_read(store):
    names = [f"{number:04}".ljust(1000, "x") for number in range(2500)]
    change = review_change(1, names)
    (entry,) = change.entries
    evidence = {"class_gains": (0.5,) * 100}
    verdicts = {name: replace(v, evidence=evidence) for name, v in entry.event.verdicts.items()}
    entry = replace(entry, event=replace(entry.event, verdicts=verdicts))
    clients = dict.fromkeys(names, replace(RECORD, memory=NOTES))
    store.commit("f", Change(0, replace(change.federation, memory=NOTES), clients, (entry,)))
    assert store.read("f", names, "request-1") == Snapshot(
        replace(change.federation, memory=NOTES), clients, {}, entry
    )
    assert store.history("f") == [entry]


def test_choosing_among_100000_clients_takes_small_commands_and_moves_no_notes(server, store):
    names = [f"client-{number}" for number in range(100_000)]
    with closing(RedisStore(server.url)) as direct:
        for revision in range(10):
            # Every tenth has notes, which keeps the test's Redis small.
            record = ClientRecord(banned=True, memory=NOTES) if revision == 7 else ClientRecord()
            clients = dict.fromkeys(names[revision::10], record)
            direct.commit("f", Change(revision, FederationRecord(revision + 1), clients))
    with redis.Redis.from_url(server.url) as raw:
        raw.config_resetstat()
        eligible = LocalGuard(store=store, federation="f").eligible(names)
        commands, sent = raw.info("commandstats"), raw.info("stats")["total_net_output_bytes"]
    assert eligible == [name for name in names if not name.endswith("7")]
    # One for each 250 clients, and one for the federation's own state in each call.
    calls = len(names) / 250 + len(names) / channel.IDS_PER_CALL
    assert commands["cmdstat_hmget"]["calls"] == calls
    assert sum(each["calls"] for each in commands.values()) < len(names) / 100
    assert sent < 50 * len(names)
