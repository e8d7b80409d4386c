"""The manifests, on whichever cluster `kubectl` points at.

The cluster needs the three images, and a default storage class or spare volumes. IMAGE_PREFIX (such
as `registry.example/team/`), TAG, REDIS_IMAGE and SEAWEED_IMAGE say where the images are.
"""

import json
import os
import re
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from fedwarden.config.tls import TLS
from fedwarden.stores.remote import RemoteStore
from fedwarden.wire.progress import StatusClient
from support.deployed import ROOT, poll, run

BIN = Path(sys.executable).parent


class Namespace:
    """A new namespace. Calling it runs kubectl there."""

    def __init__(self, folder):
        self.name, self.folder = f"fedwarden-test-{uuid.uuid4().hex[:8]}", folder
        self.certs = folder / "certs"

    def __call__(self, *arguments):
        return run("kubectl", "--namespace", self.name, *arguments)

    def apply(self, path, *flags, **changes):
        """Apply a folder of k8s/ the way a user does: through a kustomization over it."""
        prefix, tag = os.environ.get("IMAGE_PREFIX", ""), os.environ.get("TAG", "local")
        images = [
            {"name": name, "newName": prefix + name, "newTag": tag}
            for name in ("fedwarden", "fedwarden-slim", "fedwarden-ray")
        ]
        if redis := os.environ.get("REDIS_IMAGE"):
            name, _, version = redis.rpartition(":")
            images.append({"name": "redis", "newName": name, "newTag": version})
        resources = [os.path.relpath(ROOT / "k8s" / path, self.folder)]
        text = json.dumps(
            {"namespace": self.name, "resources": resources, "images": images} | changes
        )
        (self.folder / "kustomization.yaml").write_text(text)
        return self("apply", "--warnings-as-errors", "--kustomize", self.folder, *flags)

    def small_release(self):
        """The arguments of `helm install` for this cluster."""
        prefix, tag = os.environ.get("IMAGE_PREFIX", ""), os.environ.get("TAG", "local")
        images = {"full": f"{prefix}fedwarden:{tag}", "slim": f"{prefix}fedwarden-slim:{tag}"}
        images["redis"] = os.environ.get("REDIS_IMAGE", "redis:8")
        values = {"images": images, "detector": {"replicas": 1, "maxReplicas": 1}}
        values["aggregator"] = {"serviceType": "ClusterIP"}
        (file := self.folder / "values.json").write_text(json.dumps(values))
        return "fedwarden", ROOT / "k8s/chart", "--namespace", self.name, "--values", file

    def make_secrets(self, *flags):
        path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        run(ROOT / "k8s/secrets", "--dir", self.certs, *flags, self.name, env=os.environ | path)

    def identity(self, role, name):
        run(BIN / "fedwarden", "certs", "issue", role, name, "--dir", self.certs)
        folder = self.certs / f"{role}-{name}"
        return TLS(folder / "ca.crt", folder / "tls.crt", folder / "tls.key")

    def revoke(self, role, name):
        run(BIN / "fedwarden", "certs", "revoke", role, name, "--dir", self.certs)
        self.make_secrets("--revoked")

    def ready(self, name, count):
        """Wait until there are just that many pods, all ready, and return their names."""

        def pods():
            found = self("get", "pods", "-l", f"app.kubernetes.io/name={name}", "-o", "json")
            return {pod["metadata"]["name"]: _is_ready(pod) for pod in json.loads(found)["items"]}

        return list(poll(pods, lambda found: len(found) == count and all(found.values())))

    @contextmanager
    def forward(self, target, port, local=""):
        command = ["kubectl", "--namespace", self.name, "port-forward", target, f"{local}:{port}"]
        log = self.folder / f"forward-{uuid.uuid4().hex}.log"
        with log.open("w") as output, subprocess.Popen(command, stdout=output) as process:
            try:
                yield re.search(
                    r"127\.0\.0\.1:\d+", poll(log.read_text, lambda text: "->" in text)
                )[0]
            finally:
                process.terminate()

    @contextmanager
    def status(self, tls):
        with (
            self.forward(self.ready("aggregator", 1)[0], 50050) as address,
            closing(StatusClient(address, tls, 120)) as client,
        ):
            yield client

    @contextmanager
    def store(self, tls):
        with (
            self.forward(self.ready("reputation", 2)[0], 50052) as address,
            closing(RemoteStore(address, tls=tls, timeout=120)) as store,
        ):
            yield store


def _is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


@pytest.fixture
def namespace(tmp_path):
    yield from _removed_afterwards(Namespace(tmp_path))


@pytest.fixture
def other_namespace(namespace, tmp_path):
    """Another party's, under the same certificate authority."""
    (folder := tmp_path / "other-party").mkdir()
    other = Namespace(folder)
    other.certs = namespace.certs
    yield from _removed_afterwards(other)


def _removed_afterwards(namespace):
    yield namespace
    # Shown if the test failed.
    kubectl = ["kubectl", "--namespace", namespace.name]
    for command in (
        "get pods,pvc",
        "get events --field-selector=type=Warning",
        "logs -l app.kubernetes.io/part-of=fedwarden --all-containers --prefix --ignore-errors",
    ):
        subprocess.run([*kubectl, *command.split()], check=False)
    namespace("delete", "namespace", namespace.name, "--wait=false", "--ignore-not-found")
