"""The Ray overlay, with SeaweedFS as its bucket."""

import json
import os
import runpy
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from support import deployed
from support.deployed import ENDLESS, ROOT, advance, poll, run, with_variable
from support.deployed_sites import NAMES, Sites, store_clean_set

pytestmark = pytest.mark.timeout(1800)

ENDPOINT = "https://s3:8333"
USERS = {
    "storage": ["Read:federation", "List:federation", "Write:federation"],
    "storage-reader": [
        f"{verb}:federation/fedwarden/default/updates/*" for verb in ("Read", "List")
    ],
}

# Ray finds its own address by connecting a UDP socket to 8.8.8.8, even when it is given one, and no
# setting stops that. It sends nothing, but a test points no socket outside its cluster.
OWN_ADDRESS = """
import os
from ray._common import network_utils
network_utils._node_ip_address_from_perspective = lambda address: os.environ["POD_IP"]
"""

TRY_THE_BUCKET = f"""
import json, sys
from fedwarden.cluster.bucket import Bucket, StorageError
bucket, key = Bucket("federation", "fedwarden/default", "{ENDPOINT}"), sys.argv[1]
calls = dict(
    read=lambda: bucket.ranges(key, [(0, 1)]),
    write=lambda: bucket.write(key, b"changed"),
    remove=lambda: bucket.remove([key]),
)
allowed = []
for name in sys.argv[2:]:
    try:
        calls[name]()
        allowed.append(name)
    except StorageError as error:
        assert "403" in str(error) or "AccessDenied" in str(error), error
print(json.dumps(allowed))
"""


@pytest.fixture(scope="module")
def made():
    """The overlay's objects, by kind and name."""
    found = yaml.safe_load_all(run("kubectl", "kustomize", ROOT / "k8s/overlays/ray"))
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


def pod_of(made, name):
    workload = made.get(("Deployment", name)) or made["StatefulSet", name]
    return workload["spec"]["template"]["spec"]


def variables_of(made, container):
    found = {}
    for source in container["envFrom"]:
        if name := source.get("configMapRef", {}).get("name"):
            found |= made["ConfigMap", name]["data"]
    return found | {each["name"]: each.get("value") for each in container["env"]}


@pytest.fixture
def no_probes(made):
    """Read from the manifests, so that a Ray that would ask a metadata address never starts."""
    for name in "ray-head", "ray-worker":
        variables = variables_of(made, pod_of(made, name)["containers"][0])
        assert variables["RAY_USAGE_STATS_ENABLED"] == "0"
        assert variables["RAY_USAGE_STATS_REPORT_URL"] == variables["TPU_VISIBLE_CHIPS"] == ""
    head, file = pod_of(made, "ray-head"), "ray_bootstrap_config.yaml"
    (container,) = head["containers"]
    path = f"{variables_of(made, container)['HOME']}/{file}"
    (mount,) = [each for each in container["volumeMounts"] if each["mountPath"] == path]
    (volume,) = [each for each in head["volumes"] if each["name"] == mount["name"]]
    assert made["ConfigMap", volume["configMap"]["name"]]["data"][mount["subPath"]] == "{}"


def test_nothing_is_in_the_clear_and_no_task_can_read_rays_authority(made):
    (settings,) = [each for (_, name), each in made.items() if name.startswith("settings-")]
    sections = tomllib.loads(settings["data"]["fedwarden.toml"])
    assert not any(section.get("insecure") for section in sections.values())
    for name in "aggregator", "detector", "ray-head", "ray-worker":
        (container,) = pod_of(made, name)["containers"]
        assert variables_of(made, container)["RAY_USE_TLS"] == "1"
        assert "authority" not in [each["name"] for each in container["volumeMounts"]]


def start_the_bucket(namespace):
    """Ray's authority certifies the server, since its clients have that root at hand."""
    folder, authority = namespace.folder / "s3", namespace.certs / namespace.name / "ray"
    issue = sys.executable, "-m", "fedwarden_cli", "certs", "issue", "service", "s3"
    run(*issue, "--host=s3", "--dir", authority, "--out", folder)
    users = []
    for name, actions in USERS.items():
        secret = os.urandom(16).hex()
        key = {"accessKey": name, "secretKey": secret}
        users.append({"name": name, "credentials": [key], "actions": actions})
        variables = (
            f"AWS_ACCESS_KEY_ID={name}",
            f"AWS_SECRET_ACCESS_KEY={secret}",
            "SSL_CERT_FILE=/ray-tls/ca.crt",
        )
        namespace("create", "secret", "generic", name, *(f"--from-literal={v}" for v in variables))
    (folder / "users.json").write_text(json.dumps({"identities": users}))
    namespace("create", "secret", "generic", "s3", f"--from-file={folder}")
    image = os.environ.get("SEAWEED_IMAGE", "chrislusf/seaweedfs:4.18")
    text = Path(__file__).with_name("seaweedfs.yaml").read_text()
    (manifest := folder / "s3.yaml").write_text(text.replace("image: seaweedfs", f"image: {image}"))
    namespace("apply", "--filename", manifest)
    namespace.ready("s3", 1)
    create = "echo s3.bucket.create -name federation | weed shell -master 127.0.0.1:9333"
    namespace("exec", "s3", "--", "sh", "-c", create)


def patch(name, *changes):
    operations = [{"op": "add", "path": f"/spec/{path}", "value": value} for path, value in changes]
    return {"target": {"kind": "Deployment", "name": name}, "patch": json.dumps(operations)}


def for_a_small_cluster(namespace):
    """The overlay's changes: this bucket, and requests that fit two cores."""
    namespace(
        "create", "configmap", "own-address", f"--from-literal=sitecustomize.py={OWN_ADDRESS}"
    )
    container, nodes = "template/spec/containers/0", "ray-(head|worker)"
    patches = [
        patch(
            nodes,
            (f"{container}/resources/requests/cpu", "100m"),
            (f"{container}/volumeMounts/-", {"name": "own", "mountPath": "/own"}),
            ("template/spec/volumes/-", {"name": "own", "configMap": {"name": "own-address"}}),
        ),
        with_variable("Deployment", nodes, "PYTHONPATH", "/own"),
        patch("ray-worker", (f"{container}/resources/limits/cpu", "1")),
        with_variable("StatefulSet", "aggregator", "FEDWARDEN_AGGREGATOR__ROUNDS", ENDLESS),
    ]
    for kind, name in ("StatefulSet", "aggregator"), ("Deployment", "detector"):
        for key, value in {"STORAGE__ENDPOINT": ENDPOINT, "RAY__TASK_SECONDS": 15}.items():
            patches.append(with_variable(kind, name, f"FEDWARDEN_{name.upper()}__{key}", value))
    return patches


def allowed(namespace, target, key, *calls):
    """Those of the calls that the bucket allows with that pod's own key."""
    return json.loads(namespace("exec", target, "--", "python", "-c", TRY_THE_BUCKET, key, *calls))


@pytest.mark.usefixtures("no_probes")
def test_rounds_run_on_ray_with_a_key_that_only_reads_and_outlast_all_its_pods(namespace):
    namespace.make_secrets("--ray")
    store_clean_set(namespace)
    start_the_bucket(namespace)
    namespace.apply("overlays/ray", patches=for_a_small_cluster(namespace))
    admin = namespace.identity("admin", "tester")
    build = runpy.run_path(str(ROOT / "k8s/overlays/production/model.py"))["build"]

    with namespace.status(admin) as client, Sites(namespace, build) as sites, sites.connected():
        advance(client, 2)
        namespace("scale", "deployment/ray-worker", "--replicas=0")
        poll(client.read, lambda status: "Ray cluster at ray-head:10001" in status.problem)
        namespace("delete", "pod", *namespace.ready("ray-head", 1))
        namespace("scale", "deployment/ray-worker", "--replicas=2")
        history = advance(client, 2).history

    for key, reads in ("updates/test", ["read"]), ("checkpoints/test", []):
        assert allowed(namespace, "aggregator-0", key, "write") == ["write"]
        for reader in "deployment/detector", "deployment/ray-worker":
            assert allowed(namespace, reader, key, "read", "write", "remove") == reads
        assert allowed(namespace, "aggregator-0", key, "read", "remove") == ["read", "remove"]

    with namespace.store(admin) as store:
        rulings = deployed.rulings_of(store)[: len(history)]
    assert [each.request_id for each in rulings] == [each.request_id for each in history]
    assert [each.round for each in rulings] == list(range(1, len(history) + 1))
    assert all((each.mode, sorted(each.merged)) == ("clean_set", NAMES) for each in rulings)
