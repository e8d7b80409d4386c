"""Each release's own code, in other processes, with today's services."""

import compileall
import json
import os
import subprocess
import sys
import tarfile
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedwarden import admin
from fedwarden.stores import SqliteStore
from fedwarden.stores.remote import RemoteStore
from fedwarden_reputation.redis_store import RedisStore
from fedwarden_serving.processes import ServiceProcess, free_address
from support.deployment import write_config
from support.detector import reputation
from support.redis_server import RedisServer

pytestmark = pytest.mark.slow

PEERS = Path(__file__).with_name("peers.py")
ARCHIVES = sorted(PEERS.parent.glob("record/code-*.tar.xz"))
HONEST = "abcde"


@dataclass(frozen=True)
class Release:
    env: dict[str, str]

    def python(self, *arguments):
        command = [sys.executable, *map(str, arguments)]
        options = {"env": os.environ | self.env, "capture_output": True, "text": True}
        done = subprocess.run(command, timeout=300, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def __call__(self, function, argument):
        return json.loads(self.python(PEERS, function, argument))


@pytest.fixture(scope="module", params=ARCHIVES or ["missing"], ids=lambda path: Path(path).name)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(request.param) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    assert compileall.compile_dir(folder, quiet=1)  # Once, and not in each process.
    release = Release({"PYTHONPATH": str(folder)})
    packages = "fedwarden, fedwarden_cli, fedwarden_worker"
    found = release.python("-c", f"import {packages}; [print(m.__file__) for m in ({packages})]")
    assert [Path(each).parents[1] for each in found.splitlines()] == [folder] * 3
    return release


@pytest.fixture
def project(release, tmp_path):
    release("fit_screen", tmp_path / "screen.safetensors")
    return tmp_path


@contextmanager
def services(folder, rounds, env=None, redis=None):
    """Yields the addresses of the aggregator and the detector."""
    aggregator, detector = free_address(), free_address()
    federation = {
        "model": f"{PEERS}:model",
        "clean_set_factory": f"{PEERS}:samples",
        "test_set_factory": f"{PEERS}:samples",
        "screen": "screen.safetensors",
    }
    sections = {
        "aggregator": {"listen": aggregator, "rounds": rounds, "min_clients": 6, "quorum": 5},
        "detector": {"listen": detector},
        "detector.federations.default": federation,
        "detector.federations.stack": federation,
        "reputation": {"listen": free_address()} | ({"redis_url": redis.url} if redis else {}),
    }
    config = write_config(folder / "fedwarden.toml", sections)
    with ServiceProcess("all", "--config", config, log=folder / "services.log", env=env) as process:
        process.wait_ready(300)
        yield aggregator, detector


def final_model(folder):
    return load_file(folder / "state/aggregator/model.safetensors")["weight"]


def test_released_workers_and_a_released_guard_work_with_todays_services(release, project):
    with services(project, rounds=3) as (aggregator, detector):
        sites, called = release("train", aggregator), release("review", detector)
        progress = release("progress", aggregator)

    for name, site in sites.items():
        assert site["screening"]["accepted"]
        assert site["verdict"]["accepted"] == (name in HONEST)
        np.testing.assert_array_equal(site["weight"], final_model(project))
    assert [sites[name]["rounds"] for name in HONEST] == [[1, 2, 3]] * len(HONEST)
    assert sites["poisoner"]["verdict"]["reasons"]
    assert progress[-1]["evaluation"]["accuracy"] > 0.9

    verdicts = called["review"]["verdicts"]
    assert [name for name, each in verdicts.items() if not each["accepted"]] == ["poisoner"]
    assert called["accuracy"] > 0.9
    assert not called["screening"]["accepted"]
    assert called["eligible"] == ["a"]


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_todays_services_go_on_from_what_the_release_stored(release, project, store):
    with RedisServer(project / "redis") if store == "redis" else nullcontext() as redis:
        with services(project, 5, release.env, redis) as (aggregator, detector):
            release("train", aggregator)
            release("ban", detector)
            review = release("review", detector)["review"]
            stored, progress = release("stored", detector), release("progress", aggregator)
        trained = final_model(project)
        assert stored["clients"]["poisoner"]["standing"] == "excluded"

        with services(project, 7, redis=redis) as (aggregator, detector):
            assert release("stored", detector) == stored
            assert release("review", detector)["review"] == review
            sites = release("train", aggregator)
            later, rounds = release("stored", detector), release("progress", aggregator)

    assert [sites[name]["rounds"] for name in HONEST] == [[6, 7]] * len(HONEST)
    assert rounds[:5] == progress
    assert [each["accepted"] for each in rounds[5:]] == [len(HONEST)] * 2
    assert [later["clients"][name]["reviews"] for name in HONEST] == [7] * len(HONEST)
    assert later["clients"]["poisoner"]["standing"] != "active"
    assert later["clients"]["intruder"]["standing"] == "banned"
    # Two more steps from zero would be shorter than the five that the release took.
    assert np.linalg.norm(final_model(project)) > np.linalg.norm(trained)


REWRITE = """
import importlib, sys
import numpy as np
from fedwarden import LocalGuard, Update, admin

module, name, place = sys.argv[1:]
store = getattr(importlib.import_module(module), name)(place)
base = {"w": np.zeros(8, np.float32)}
LocalGuard(store=store).judge(base, [Update(site, {"w": base["w"] + 1}, 10) for site in "abc"])
for action in (admin.ban, admin.pardon):
    action(store, "default", "a", operator="operator", reason="A test.")
"""


@pytest.mark.parametrize("kind", [SqliteStore, RedisStore, RemoteStore])
def test_a_vouch_outlasts_the_release_rewriting_the_record(release, tmp_path, kind):
    with ExitStack() as stack:
        place = tmp_path / "store.sqlite"
        if kind is RedisStore:
            place = stack.enter_context(RedisServer(tmp_path / "redis")).url
        elif kind is RemoteStore:
            place = stack.enter_context(reputation()).address
        store = stack.enter_context(closing(kind(place)))
        admin.vouch(store, "default", "a", operator="operator", reason="Another scanner.")
        release.python("-c", REWRITE, kind.__module__, kind.__name__, place)
        records = store.read("default", list("abc")).clients
    marks = {name: (record.reviews, record.vouched) for name, record in records.items()}
    assert marks == {"a": (1, True), "b": (1, False), "c": (1, False)}


def test_the_release_reads_a_history_with_vouching(release, tmp_path):
    why = {"operator": "Zoe", "reason": "Another scanner."}
    with reputation() as server, closing(RemoteStore(server.address)) as store:
        for name in "ab":
            store.vouch("default", name, **why)
        store.vouch("default", "b", withdraw=True, **why)

        stored = release("stored", server.address)
        assert stored["clients"]["a"]["standing"] == "active"
        kinds = [entry["event"]["kind"] for entry in stored["history"]]
        assert kinds == ["vouch", "vouch", "unvouch"]

        store.vouch("default", "a", withdraw=True, **why)
        (file := tmp_path / "export.json").write_text(admin.export_federation(store, "default"))
        place = ("--address", server.address, "--federation", "copy")
        release.python("-m", "fedwarden_cli", "reputation", "import", file, *place)
        assert store.history("copy") == store.history("default")
