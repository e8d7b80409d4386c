"""No client dials beyond loopback in the clear. The name below leads to this test's own servers."""

import socket

import pytest

from fedwarden import InputError, RemoteGuard
from fedwarden.config.addresses import require_tls, require_tls_of_url
from fedwarden.stores.remote import RemoteStore
from fedwarden.wire import channel
from fedwarden.wire.progress import StatusClient
from fedwarden_worker import Worker
from support.certs import Certs
from support.commands import fedwarden
from support.deployed import ROOT
from support.deployment import write_config
from support.detector import detector, reputation, small_round
from support.dns import NameServer

HOST = "service.test"
REFUSAL = "Will not connect to"


@pytest.fixture(autouse=True)
def own_name_server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for variable in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.setenv(variable, HOST)
    with NameServer() as names:
        names.addresses = ["127.0.0.1"]
        monkeypatch.setattr(channel, "_RESOLVER", f"dns://127.0.0.1:{names.port}/")
        yield


@pytest.fixture
def untouched():
    """The address of a listener that nobody may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"{HOST}:{listener.getsockname()[1]}"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def by_name(server):
    return server.address.replace("127.0.0.1", HOST)


@pytest.mark.parametrize(
    "client",
    [RemoteGuard, RemoteStore, StatusClient, lambda at: Worker(at, print, client_id="a")],
    ids=["guard", "store", "status", "worker"],
)
def test_a_client_is_refused_before_it_connects(client, untouched):
    with pytest.raises(InputError, match=f"{untouched} without TLS.*--insecure"):
        client(untouched)


@pytest.mark.parametrize(
    "line",
    [
        "status --address",
        "status --address 127.0.0.1:0 --aggregator",
        "clients --address",
        "ban a --reason why --address",
        "dashboard --address",
        "bench hardened --ray",
        "worker --client-id a --model m.py:m --data d.npz --aggregator",
        "serve detector --listen 127.0.0.1:0 --reputation",
    ],
)
def test_a_command_is_refused_before_it_connects(line, untouched):
    result = fedwarden(line, untouched)
    assert result.code == 1
    assert f"{REFUSAL} {untouched} without TLS" in result.error


def test_with_insecure_a_guard_a_detector_and_the_commands_all_get_through():
    with reputation() as store, detector(reputation=by_name(store), insecure=True) as server:
        with RemoteGuard(by_name(server), insecure=True, timeout=60) as guard:
            assert guard.judge(*small_round("a", "b")).merged
        for line in ("status", "ban a --reason why"):
            assert fedwarden(line, "--insecure", "--address", by_name(server)).code == 0


def test_with_tls_no_flag_is_needed(tmp_path, untouched):
    RemoteGuard(untouched, tls=Certs(tmp_path).issue("flower", "stack")).close()


@pytest.mark.parametrize("host", ["127.0.0.9", "LocalHost", "[::1]", "0.0.0.0", "[::]"])
def test_this_machine_needs_no_tls_and_a_name_that_only_resembles_it_does(host):
    require_tls(f"{host}:1", False, insecure=False)
    with pytest.raises(InputError, match=REFUSAL):
        require_tls(f"{host}.test:1", False, insecure=False)


@pytest.mark.parametrize("url", ["redis://:hunter2@db.test", "REDIS://u:hunter2@[2001:db8::1]:1/0"])
def test_a_url_is_refused_without_its_password(url):
    with pytest.raises(InputError, match="use rediss://") as refusal:
        require_tls_of_url(url, "redis", insecure=False)
    assert "hunter2" not in str(refusal.value)


def problems(tmp_path, tables):
    found = fedwarden("check --json -c", write_config(tmp_path / "settings.toml", tables)).json
    return " ".join(each["message"] for each in found["findings"] if each["level"] == "problem")


@pytest.mark.parametrize(
    ("section", "table"),
    [
        ("aggregator", {"detector": f"{HOST}:1"}),
        ("operator", {"address": f"{HOST}:1"}),
        ("detector", {"reputation": f"{HOST}:1"}),
        ("detector", {"storage": {"bucket": "bucket", "endpoint": f"http://{HOST}:1"}}),
        (
            "detector",
            {"engine": "ray", "storage": {"bucket": "bucket"}, "ray": {"address": f"{HOST}:1"}},
        ),
        ("reputation", {"redis_url": f"redis://{HOST}:1"}),
    ],
)
def test_check_names_each_address_that_would_be_refused(section, table, tmp_path):
    inner = {f"{section}.{key}": value for key, value in table.items() if isinstance(value, dict)}
    plain = {key: value for key, value in table.items() if not isinstance(value, dict)}
    assert f"{REFUSAL} {HOST}:1" in problems(tmp_path, {section: plain, **inner})
    assert REFUSAL not in problems(tmp_path, {section: plain | {"insecure": True}, **inner})


def test_the_compose_files_settings_dial_nothing_that_is_refused():
    result = fedwarden("check -c", ROOT / "deploy/fedwarden.toml")
    assert "[operator]" in result.out
    assert "Will not" not in result.out


@pytest.mark.parametrize(
    ("secured", "lacking"),
    [
        (["aggregator"], ["detector"]),
        (["aggregator", "detector"], ["reputation"]),
        (["reputation"], ["detector"]),
        (["detector", "reputation"], ["aggregator"]),
        (["aggregator", "detector", "reputation"], []),
    ],
)
def test_check_finds_a_service_that_lacks_the_tls_of_its_neighbour(secured, lacking, tmp_path):
    tls = Certs(tmp_path / "certs").issue("localhost", "service", None)
    tables = {"aggregator": {}, "detector": {}} | {f"{name}.tls": vars(tls) for name in secured}
    found = problems(tmp_path, tables)
    services = ("aggregator", "detector", "reputation")
    assert [name for name in services if f"set [{name}.tls]" in found] == lacking
