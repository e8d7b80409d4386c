"""The images and the compose file, on whichever engine `docker` points at."""

import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from fedwarden.stores.remote import RemoteStore
from fedwarden.wire.progress import StatusClient
from support.deployed import ROOT, run


class Compose:
    """A project of its own, on free ports, so that it can run beside the user's."""

    def __init__(self):
        self.name = f"fedwarden-test-{uuid.uuid4().hex[:8]}"
        self.variables = {"AGGREGATOR_PORT": "", "DETECTOR_PORT": ""}
        self.variables |= {"FEDWARDEN_WEBHOOK__URL": "", "FEDWARDEN_WEBHOOK__SECRET": ""}
        self.files = [ROOT / "deploy/compose.yaml"]
        self.flags = []

    def __call__(self, *arguments):
        command = ["docker", "compose", "-p", self.name, *(f"--file={each}" for each in self.files)]
        return run(*command, *self.flags, *arguments, env=os.environ | self.variables)

    def container(self, service):
        return self("ps", "--all", "--quiet", service).strip()

    @contextmanager
    def status(self):
        with closing(
            StatusClient(self("port", "aggregator", 50050).strip(), timeout=120)
        ) as client:
            yield client

    @contextmanager
    def store(self):
        with closing(RemoteStore(self("port", "detector", 50051).strip(), timeout=120)) as store:
            yield store


@pytest.fixture(scope="session")
def images():
    """Built as compose.yaml says. `compose build` refuses some distributions' Buildx."""
    services = json.loads(Compose()("config", "--format=json"))["services"].values()
    builds = {each["image"]: each["build"] for each in services if "build" in each}
    # Compose runs no Ray, so that image takes the full one's recipe. They share their layers.
    full = next(image for image, recipe in builds.items() if recipe["target"] == "full")
    builds[full.replace("fedwarden:", "fedwarden-ray:")] = builds[full] | {"target": "ray"}

    def build(image):
        recipe = builds[image]
        flags = [f"--build-arg={key}={value}" for key, value in recipe.get("args", {}).items()]
        flags += ["--target", recipe["target"], "--file", recipe["dockerfile"], "--tag", image]
        run("docker", "build", *flags, ".", cwd=recipe["context"])
        return recipe["target"], image

    with ThreadPoolExecutor() as pool:
        return dict(pool.map(build, builds))


@pytest.fixture
def compose(images):
    project = Compose()
    try:
        yield project
    finally:
        print(project("logs", "--tail", 40))
        project("down", "--volumes", "--timeout", 5)
