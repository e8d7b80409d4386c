from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import redis

from fedwarden.errors import FormatError, InputError, UnavailableError
from fedwarden.stores.records import Snapshot
from fedwarden_reputation.redis_store import RedisStore
from fedwarden_serving.health import HealthProbe
from support.certs import Certs
from support.commands import fedwarden
from support.detector import reputation
from support.records import AWKWARD_IDS, RECORD, SCREENING, review_change, review_entry
from support.redis_server import RedisServer
from support.stored_federation import load_redis
from support.waiting import wait_until

FIXTURE = Path(__file__).parents[1] / "fixtures" / "redis-1.json"


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def raw(server):
    with redis.Redis.from_url(server.url) as client:
        yield client


@pytest.fixture
def store(server):
    with closing(RedisStore(server.url, retention=3)) as store:
        yield store


def test_data_of_format_1_is_read(store, raw):
    load_redis(raw, FIXTURE)
    entry, name = review_entry(1, AWKWARD_IDS), AWKWARD_IDS[0]
    unrepaired = {key: replace(one, repaired=0) for key, one in entry.event.verdicts.items()}
    entry = replace(entry, event=replace(entry.event, verdicts=unrepaired, coefficients=()))
    snapshot = store.read("les cliniques", [name], "request-1")
    assert (snapshot.clients, snapshot.screenings) == ({name: RECORD}, {name: SCREENING})
    assert (snapshot.federation.revision, snapshot.recorded) == (2, entry)
    assert store.history("les cliniques", 1)[0].event.reason == "Left the study."
    assert store.client_ids("les cliniques") == sorted(AWKWARD_IDS)


def test_a_newer_format_is_refused_by_every_use_and_left_alone(store, raw):
    raw.set("fedwarden:format", 3)
    for use in (
        lambda: store.read("f", []),
        lambda: store.commit("f", review_change(1)),
        lambda: store.record_screening("f", "a", SCREENING),
        lambda: store.client_ids("f"),
        lambda: store.history("f"),
    ):
        with pytest.raises(FormatError, match="format version 3"):
            use()
    assert raw.keys() == [b"fedwarden:format"]


def test_a_damaged_record_is_named(store, raw):
    raw.hset("fedwarden:{f}:clients", "record:a", b"\xff")
    with pytest.raises(FormatError, match="damaged"):
        store.read("f", ["a"])


def test_keys_and_history_level_off(store, raw):
    for revision in range(1, 20):
        store.commit("f", review_change(revision, [f"client-{revision}"]))
    assert raw.dbsize() == 6
    assert raw.hlen("fedwarden:{f}:history") == raw.zcard("fedwarden:{f}:revisions") == 3


def test_round_trips_do_not_grow_with_the_clients(store, raw):
    names = [str(number) for number in range(2000)]
    store.commit("f", review_change(1))
    before = raw.info("stats")["total_writes_processed"]
    store.commit("f", review_change(2, names))
    assert len(store.read("f", names).clients) == 2000
    assert raw.info("stats")["total_writes_processed"] - before < 20


def test_a_commit_survives_a_kill_and_the_store_reconnects(server, store):
    store.commit("f", change := review_change(1))
    server.stop()
    with pytest.raises(UnavailableError, match=f"Redis at 127.0.0.1:{server.port}"):
        store.read("f", ["a"])
    server.start()
    assert store.read("f", ["a"]) == Snapshot(change.federation, {"a": RECORD})
    store.commit("f", review_change(2))


def test_a_full_redis_refuses_the_whole_commit(store, raw):
    store.commit("f", change := review_change(1))
    raw.config_set("maxmemory", 1)
    with pytest.raises(UnavailableError, match="maxmemory"):
        store.commit("f", review_change(2, ["b"]))
    assert store.read("f", ["b"]) == Snapshot(change.federation)


def test_a_password_and_mutual_tls_are_used_and_checked(tmp_path):
    tls = Certs(tmp_path / "ours").issue("redis", "service")
    foreign = Certs(tmp_path / "theirs").issue("redis", "service")
    options = ["--tls-cert-file", tls.cert, "--tls-key-file", tls.key, "--tls-ca-cert-file", tls.ca]
    good = {"password": "s3cr@t/#", "ca": tls.ca, "cert": tls.cert, "key": tls.key}
    with RedisServer(tmp_path / "redis", *options, "--requirepass", "s3cr@t/#", tls=True) as server:
        with closing(RedisStore(server.url, **good)) as store:
            store.commit("f", review_change(1))
        in_url = server.url.replace("//", "//:s3cr%40t%2F%23@")
        with closing(RedisStore(in_url, **good | {"password": None})) as store:
            assert store.client_ids("f") == ["a"]
        for wrong in ({"password": "s3cr"}, {"ca": foreign.ca}, {"cert": None, "key": None}):
            store = RedisStore(server.url, **good | wrong)
            with closing(store), pytest.raises(UnavailableError) as refusal:
                store.client_ids("f")
            assert "s3cr" not in str(refusal.value)


def test_after_a_failover_behind_one_name_it_reconnects(tmp_path):
    """The name is a link to one server's Unix socket, and then to the other's."""
    with ExitStack() as stack:
        sockets = Path(stack.enter_context(TemporaryDirectory()))  # Their paths must be short.
        old, new = (
            stack.enter_context(RedisServer(tmp_path / name, "--unixsocket", sockets / name))
            for name in ("old", "new")
        )
        first, second = (stack.enter_context(redis.Redis.from_url(x.url)) for x in (old, new))
        first.config_set("repl-diskless-sync-delay", 0)
        second.replicaof("127.0.0.1", old.port)
        (name := sockets / "primary").symlink_to("old")
        store = stack.enter_context(closing(RedisStore(f"unix://{name}")))
        store.commit("f", review_change(1))
        store.check()
        wait_until(lambda: second.exists("fedwarden:{f}:state"))

        second.replicaof("NO", "ONE")
        first.replicaof("127.0.0.1", new.port)
        name.unlink()
        name.symlink_to("new")
        with pytest.raises(UnavailableError, match=f"Redis at {name} .*read only"):
            store.commit("f", review_change(2))
        store.check()
        store.commit("f", review_change(2))
        assert second.hget("fedwarden:{f}:state", "revision") == b"2"


@pytest.mark.parametrize(
    ("command", "undo", "cause"),
    [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "maxmemory"),
        ("REPLICAOF 127.0.0.1 {port}", "REPLICAOF NO ONE", "read only"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "replicas"),
    ],
)
def test_a_redis_that_takes_no_write_makes_the_service_not_ready(server, raw, command, undo, cause):
    def problem():
        try:
            probe()
        except UnavailableError as error:
            return str(error)
        return ""

    raw.execute_command(*command.format(port=server.port).split())
    with (
        reputation(redis_url=server.url) as service,
        closing(HealthProbe(service.address, timeout=0.3)) as probe,
    ):
        wait_until(lambda: cause in problem())
        assert f"Redis at 127.0.0.1:{server.port}" in problem()
        assert (status := fedwarden("status --json --address", service.address)).code == 3
        assert cause in status.json["problems"][0]
        raw.execute_command(*undo.split())
        wait_until(lambda: not problem())
    assert raw.dbsize() == 0


@pytest.mark.parametrize("option", ["no_such_option=1", "decode_responses=1", "ssl_cert_reqs=none"])
def test_an_option_that_cannot_work_is_refused_at_once(option):
    with pytest.raises(InputError, match=option.partition("=")[0]):
        RedisStore(f"redis://127.0.0.1/0?{option}")


@pytest.mark.parametrize(
    "url",
    [
        "redis://u:s3cret/x@127.0.0.1",
        "redis://s3cret#x@h",
        "s3cret@h",
        "redis://h/s3cret",
        "unix://s3cret",
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(InputError, match="must look like") as refusal:
        RedisStore(url)
    assert "s3cret" not in str(refusal.value)
