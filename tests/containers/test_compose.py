import json
import time

import pytest
from safetensors.numpy import load_file

from fedwarden import TLS, RemoteGuard
from support import deployed
from support.certs import Certs, tls_variables
from support.deployed import ENDLESS, HONEST, POISONER, advance, poll, run
from support.detector import small_round

pytestmark = pytest.mark.timeout(1800)

CLIENTS = ("fedwarden", "clients", "--address", "reputation:50052")
STATUS = ("fedwarden", "status", "--aggregator", "aggregator:50050")


def test_the_federation_learns_and_excludes_the_poisoner_through_every_fault(compose, tmp_path):
    compose.variables["ROUNDS"] = str(ENDLESS)
    compose("up", "--detach")
    with compose.status() as client:
        advance(client, 2)
        kill_a_worker(compose, client)
        cut_off_the_detector(compose, client)
        crash_redis(compose, client)
        rounds = max(20, client.read().finished_rounds + 3)
    compose.variables["ROUNDS"] = str(rounds)
    compose(
        "up", "--detach", "--no-deps", "--wait", "aggregator", "detector", "reputation", "redis"
    )

    with compose.status() as client, compose.store() as store:
        status = deployed.finish(client)
        assert status.finished_rounds >= rounds
        deployed.assert_each_round_counted_once(status, store)
        deployed.assert_the_defence_worked(status, store)
    sites = [compose.container(name) for name in HONEST]
    assert run("docker", "wait", *sites).split() == ["0"] * len(sites)
    assert "standing is now: excluded" in compose("logs", POISONER)

    assert POISONER in compose("exec", "-T", "reputation", *CLIENTS)
    assert "finished" in compose("exec", "-T", "detector", *STATUS).lower()
    compose("cp", "aggregator:/var/lib/fedwarden/state/model.safetensors", tmp_path)
    assert load_file(tmp_path / "model.safetensors")


def test_the_probe_passes_with_tls_on_and_the_spool_is_on_disk(compose, tmp_path):
    certs = Certs(tmp_path / "ca")
    own = certs.issue("detector", "service")
    own.key.chmod(0o644)  # The container's user is not the test's.
    variables = tls_variables("detector", TLS("/tls/ca.crt", "/tls/tls.crt", "/tls/tls.key"))
    (settings := tmp_path / "fedwarden.toml").write_text('[detector]\nlisten = "0.0.0.0:50051"\n')
    variables["FEDWARDEN_REPUTATION__SQLITE_PATH"] = "/tmp/reputation.sqlite"
    changes = {
        "services": {"detector": {"environment": variables, "volumes": [f"{own.ca.parent}:/tls"]}},
        "configs": {"fedwarden.toml": {"file": str(settings)}},
    }
    (override := tmp_path / "tls.json").write_text(json.dumps(changes))
    compose.files.append(override)

    compose("up", "--detach", "--no-deps", "--wait", "detector")
    address = compose("port", "detector", 50051).strip()
    with RemoteGuard(address, tls=certs.issue("flower", "stack")) as guard:
        assert guard.judge(*small_round("a")).round == 1
    kind = 'stat --file-system --format=%T "$FEDWARDEN_DETECTOR__SPOOL_DIR"'
    assert compose("exec", "-T", "detector", "sh", "-c", kind).strip() not in ("tmpfs", "ramfs")


def kill_a_worker(compose, client):
    compose("kill", HONEST[0])
    # The open round may already have its update.
    number = advance(client, 2).finished_rounds
    with compose.store() as store:
        assert HONEST[0] not in deployed.rulings_of(store)[number - 1].verdicts
        run("docker", "start", compose.container(HONEST[0]))
        poll(lambda: deployed.rulings_of(store)[-1], lambda ruling: HONEST[0] in ruling.verdicts)


def cut_off_the_detector(compose, client):
    network, detector = f"{compose.name}_backend", compose.container("detector")
    run("docker", "network", "disconnect", network, detector)
    before = poll(client.read, lambda status: "detector" in status.problem).finished_rounds
    time.sleep(5)
    assert client.read().finished_rounds == before
    run("docker", "network", "connect", "--alias", "detector", network, detector)
    advance(client, 1)


def crash_redis(compose, client):
    compose("kill", "redis")
    poll(client.read, lambda status: status.problem)
    run("docker", "start", compose.container("redis"))
    advance(client, 1)
