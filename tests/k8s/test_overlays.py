import re
import runpy
import subprocess
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import yaml

from fedwarden import RemoteGuard, Update
from fedwarden.data import load_dataset
from fedwarden.errors import DeniedError
from support import deployed
from support.deployed import ROOT, poll, run, with_variable
from support.deployed_sites import NAMES, SUBSET, Sites, store_clean_set

pytestmark = pytest.mark.timeout(1800)

OVERLAYS = [f"overlays/{each.name}" for each in sorted((ROOT / "k8s/overlays").iterdir())]


@pytest.mark.parametrize("path", [*OVERLAYS, "lab"])
def test_the_server_accepts_it_without_a_warning(namespace, path):
    # Pod Security judges by the labels of a namespace that really exists.
    namespace.apply(path, "--selector=pod-security.kubernetes.io/warn=restricted")
    accepted = namespace.apply(path, "--dry-run=server").splitlines()
    assert len(accepted) == namespace("kustomize", namespace.folder).count("\nkind: ")


@pytest.mark.parametrize("path", [*OVERLAYS, "lab"])
def test_each_pod_requests_the_disk_that_its_scratch_folders_may_fill(path):
    def size(quantity):
        return int(quantity[:-2]) * 1024 ** ("KMG".index(quantity[-2]) + 1)

    made = yaml.safe_load_all(run("kubectl", "kustomize", ROOT / "k8s" / path))
    pods = [each["spec"]["template"]["spec"] for each in made if "template" in each.get("spec", {})]
    assert pods
    for pod in pods:
        folders = [each["emptyDir"] for each in pod.get("volumes", []) if "emptyDir" in each]
        asked = (each["resources"]["requests"] for each in pod["containers"])
        assert sum(size(each.get("ephemeral-storage", "0Ki")) for each in asked) >= sum(
            size(each["sizeLimit"]) for each in folders if "medium" not in each
        )


def test_workers_outside_train_the_users_own_model_in_production(namespace):
    namespace.make_secrets("--host", "federation.example.org")
    store_clean_set(namespace)
    two_rounds = with_variable("StatefulSet", "aggregator", "FEDWARDEN_AGGREGATOR__ROUNDS", 2)
    namespace.apply("overlays/production", patches=[two_rounds])
    admin = namespace.identity("admin", "tester")
    build = runpy.run_path(str(ROOT / "k8s/overlays/production/model.py"))["build"]

    with namespace.status(admin) as client, Sites(namespace, build) as sites, sites.connected():
        models = sites.models()
        assert deployed.finish(client).finished_rounds == 2
    assert all(set(model) == set(build().state_dict()) for model in models)
    with namespace.store(admin) as store:
        rulings = deployed.rulings_of(store)
    assert [(each.mode, sorted(each.verdicts)) for each in rulings] == [("clean_set", NAMES)] * 2


def test_another_stack_gets_verdicts_from_the_detector_alone_until_it_is_revoked(namespace):
    namespace.make_secrets()
    password = namespace("get", "secret", "redis", "-o", "jsonpath={.data.password}")
    namespace.apply("overlays/detector")
    # Renewing the certificates must keep the authority and the password.
    tls = namespace.identity("stack", "flower")
    uid = "get", "pod", *namespace.ready("redis", 1), "-o", "jsonpath={.metadata.uid}"
    old_redis = namespace(*uid)
    namespace.make_secrets()
    assert namespace("get", "secret", "redis", "-o", "jsonpath={.data.password}") == password
    # Redis has started again, with its new certificate, and answers only under TLS.
    (redis,) = namespace.ready("redis", 1)
    assert namespace(*uid) != old_redis
    assert "PONG" not in namespace("exec", redis, "--", "sh", "-c", "redis-cli ping || true")

    rng, weights = np.random.default_rng(0), {"w": np.zeros(50, np.float32)}
    steps = dict(zip("abcde", rng.normal(1, 0.1, (5, 50)).astype(np.float32), strict=True))
    steps["e"][0] = np.nan
    updates = [Update(name, {"w": step}, num_examples=10) for name, step in steps.items()]
    with (
        namespace.forward(namespace.ready("detector", 2)[0], 50051) as address,
        closing(RemoteGuard(address, federation="default", tls=tls)) as guard,
    ):
        review = guard.review(weights, updates)

        namespace.revoke("stack", "flower")
        with pytest.raises(DeniedError, match="is revoked"):
            poll(partial(guard.eligible, ["a"]), lambda eligible: not eligible)
    assert [name for name, verdict in review.verdicts.items() if not verdict.accepted] == ["e"]


def test_secrets_from_a_second_authority_are_refused(namespace):
    namespace.make_secrets()
    command = [ROOT / "k8s/secrets", "--dir", namespace.folder / "other", namespace.name]
    refused = subprocess.run(command, capture_output=True, text=True, check=False)
    assert refused.returncode == 1
    assert "name its folder with --dir" in refused.stderr


def test_the_lab_job_shares_a_grid_out_over_its_pods(namespace):
    data, folder = load_dataset(SUBSET), namespace.folder
    rows = np.concatenate([np.flatnonzero(data.y == label)[:100] for label in (0, 1)])
    for split, part in (("train", rows[::2]), ("test", rows[1::2])):
        np.savez_compressed(folder / f"tiny-{split}.npz", x=data.x[part], y=data.y[part])
    tiny = 'dataset = "tiny"\nrounds = 2\nclients = 4\nper_round = 4\nclean_per_class = 5'
    experiment = (ROOT / "k8s/lab/experiment.toml").read_text()
    (folder / "experiment.toml").write_text(experiment.replace("rounds = 40", tiny))
    files = ["experiment.toml", "tiny-train.npz", "tiny-test.npz"]
    # Few test clusters have storage that several nodes can share.
    one_node = "- {op: replace, path: /spec/accessModes, value: [ReadWriteOnce]}"
    namespace.apply(
        "lab",
        configMapGenerator=[{"name": "experiment", "behavior": "replace", "files": files}],
        patches=[
            with_variable("Job", "bench", "FEDWARDEN_DATA", "/experiment"),
            {"target": {"kind": "PersistentVolumeClaim"}, "patch": one_node},
        ],
    )
    namespace("wait", "--for=condition=Complete", "job/bench", "--timeout=10m")

    logs = [namespace("logs", pod) for pod in namespace("get", "pods", "-o", "name").split()]
    done = [run for log in logs for run in re.findall(r"min left\] (.*)", log)]
    assert len(logs) == 4
    assert all("min left]" in log for log in logs)
    assert len(done) == len(set(done)) >= 12
    assert any("have not finished" not in log for log in logs)
