"""Secure aggregation, with the aggregator and the detector as two releases in two namespaces."""

import re
import runpy
import sys

import pytest

from support import deployed
from support.deployed import ENDLESS, advance, run
from support.deployed_sites import NAMES, Sites, store_clean_set

pytestmark = pytest.mark.timeout(1800)

MODEL = """
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 640), nn.ReLU(), nn.Linear(640, 10))
"""
DETECTOR = """
[detector]
sealing_key = "/sealing/sealing.key"

[detector.federations.default]
model = "model.py:build"
clean_set = "/data/clean.npz"

[reputation]
redis_url = "rediss://redis:6379/0"
"""
AGGREGATOR = f"""
[aggregator]
secure_aggregation = true
rounds = {ENDLESS}
quorum = {len(NAMES)}

[detector.federations.default]
model = "model.py:build"
"""


def install(namespace, settings, values):
    for name, text in ("fedwarden.toml", settings), ("model.py", MODEL):
        (namespace.folder / name).write_text(text)
    files = (
        f"--set-file=settings={namespace.folder}/fedwarden.toml",
        rf"--set-file=files.model\.py={namespace.folder}/model.py",
    )
    namespace("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    run("helm", "upgrade", "--install", *namespace.small_release(), *files, f"--set={values}")


def kill(namespace, pod):
    namespace("delete", "pod", pod, "--grace-period=1")


def test_sites_train_in_secret_while_a_pod_of_each_party_is_killed(namespace, other_namespace):
    detector, aggregator = namespace, other_namespace
    detector.make_secrets("--only", "detector")
    key = detector.folder / "sealing.key"
    printed = run(sys.executable, "-m", "fedwarden_cli", "certs", "sealing-key", key)
    (public_key,) = re.findall(r"\b[0-9a-f]{64}\b", printed)
    detector("create", "secret", "generic", "sealing-key", f"--from-file={key}")
    store_clean_set(detector)
    install(detector, DETECTOR, "detector.replicas=2")

    aggregator.make_secrets("--only", "aggregator")
    aggregator("label", "namespace", aggregator.name, "fedwarden/detector=allowed")
    address = f"detector.{detector.name}:50051"
    apart = f"detector.enabled=false,aggregator.enabled=true,aggregator.detector={address}"
    install(aggregator, AGGREGATOR, apart)
    secrets = aggregator("get", "secrets", "--field-selector=type=Opaque", "--output=name")
    assert secrets.split() == ["secret/aggregator-tls"]

    admin = detector.identity("admin", "tester")
    build = runpy.run_path(str(aggregator.folder / "model.py"))["build"]
    replicas = detector.ready("detector", 2)
    with Sites(aggregator, build, detector_key=public_key) as sites:
        with aggregator.status(admin) as client, sites.connected():
            advance(client, 2)
            kill(detector, replicas[0])
            before = advance(client, 2).history
            kill(aggregator, "aggregator-0")
        with aggregator.status(admin) as client, sites.connected():
            rounds = advance(client, 2).finished_rounds + 2
        install(aggregator, AGGREGATOR.replace(str(ENDLESS), str(rounds)), apart)
        aggregator("rollout", "status", "statefulset/aggregator", "--timeout=10m")
        with aggregator.status(admin) as client, sites.connected():
            models, status = sites.models(), deployed.finish(client)

    assert status.history[: len(before)] == before
    with detector.store(admin) as store:
        rulings = deployed.rulings_of(store)
    assert [each.round for each in rulings] == list(range(1, status.finished_rounds + 1))
    assert [each.request_id for each in rulings] == [each.request_id for each in status.history]
    assert all((each.mode, sorted(each.merged)) == ("clean_set", NAMES) for each in rulings)
    assert sites.accuracy(models[0]) > 0.6
