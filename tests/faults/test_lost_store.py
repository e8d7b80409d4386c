"""Redis comes back empty, older or in part, or freezes, under an aggregator or another stack."""

import re
import shutil
import signal
from contextlib import ExitStack, closing

import numpy as np
import pytest
import redis
from benchmarks.ports import free_address

from fedwarden import RemoteGuard, admin
from fedwarden.errors import UnavailableError
from fedwarden.stores.remote import RemoteStore
from fedwarden.waffle import Screen
from support.commands import fedwarden
from support.deployment import Deployment
from support.detector import detector, reputation, small_round
from support.federation import InProcess
from support.metrics import scrape
from support.redis_server import RedisServer
from support.waiting import wait_until

WHY = {"operator": "Zoë", "reason": "A test."}
HOLD = "Rounds hold"


def come_back(server, copy=None):
    """Kill Redis, and start it empty or from a copy of its folder."""
    server.stop()
    shutil.rmtree(server.folder)
    if copy:
        shutil.copytree(copy, server.folder)
    server.start()


def advised(message, word):
    return re.search(f"`fedwarden (reputation {word}.*?)`", message)[1]


@pytest.mark.slow
def test_a_deployment_holds_says_so_everywhere_and_goes_on_after_the_import(tmp_path):
    ports = {name: free_address() for name in ("aggregator", "detector")}
    sections = {name: {"metrics_listen": address} for name, address in ports.items()}
    sections["aggregator"] |= {"rounds": 3, "quorum": 2}
    sections["detector.federations.default"] = {"policy": "none"}
    backup = tmp_path / "backup.json"

    def metrics():
        names = {"aggregator": "fedwarden_round_held_up", "detector": "fedwarden_store_held"}
        return {scrape(ports[service])(name) for service, name in names.items()}

    with Deployment(tmp_path, sections) as federation:
        address = ("--address", federation.detector_address)

        def status():
            return fedwarden("status --aggregator", federation.address, *address)

        federation.ban("banned")
        *sites, _ = federation.sites(["a", "b", "banned"])
        older = shutil.copytree(federation.redis.folder, tmp_path / "older")
        for number, copy in enumerate((None, older), 1):
            assert all(site.play() for site in sites)
            federation.wait_for_round(number)
            assert fedwarden("reputation export", backup, *address).code == 0
            updates = [site.train() for site in sites]
            come_back(federation.redis, copy)

            federation.wait_for(lambda status: HOLD in status.problem)
            wait_until(lambda: metrics() == {1})
            assert (shown := status()).code == 3
            assert "reputation import" in shown.out
            assert federation.status().finished_rounds == number
            assert fedwarden("reputation export", backup, *address).code == 1

            line = advised(federation.status().problem, "import").replace("FILE", str(backup))
            assert HOLD not in fedwarden(line, *address).out
            wait_until(lambda: status().code == 0)
        assert all(site.submit(update) for site, update in zip(sites, updates, strict=True))
        federation.wait_for_round(3)
        wait_until(lambda: metrics() == {0})
        assert [sorted(ruling.verdicts) for ruling in federation.rulings()] == [["a", "b"]] * 3
        assert federation.records()["banned"].banned
    for service in ("reputation", "detector", "aggregator"):
        assert HOLD in (tmp_path / f"{service}.log").read_text()


class Stack(ExitStack):
    """Another stack's services, after a review, a copy of Redis, a ban, a review and an export."""

    def __init__(self, folder):
        super().__init__()
        self.redis = self.enter_context(RedisServer(folder / "redis"))
        self.address, self._reputation = free_address(), free_address()
        self._services = self.enter_context(ExitStack())
        self.restart()
        self.store = self.enter_context(closing(RemoteStore(self.address)))
        self.bookmark, self.backup = folder / "bookmark.json", folder / "backup.json"
        with RemoteGuard(self.address, bookmark=self.bookmark) as guard:
            guard.judge(*small_round("a", "b"))
            self.older = shutil.copytree(self.redis.folder, folder / "older")
            self.store.ban("default", "b", **WHY)
            guard.judge(*small_round("a", "b"))
        assert self.run("reputation export", self.backup).code == 0

    def restart(self):
        """The services forget all that they knew."""
        self._services.close()
        enter = self._services.enter_context
        enter(reputation(listen=self._reputation, redis_url=self.redis.url))
        judging = {"default": {"policy": "none"}}
        enter(detector(listen=self.address, reputation=self._reputation, federations=judging))

    def run(self, line, *more):
        return fedwarden(line, *more, "--address", self.address)

    def delete(self, key):
        with redis.Redis.from_url(self.redis.url) as client:
            assert client.delete(f"fedwarden:{{default}}:{key}")

    def refusal(self, bookmark):
        """The message with which a guard is refused standings and reviews."""

        def ask():
            with pytest.raises(UnavailableError) as refusal:
                guard.eligible(["a", "b"])
            return HOLD in str(refusal.value) and str(refusal.value)

        with RemoteGuard(self.address, timeout=0.5, bookmark=bookmark) as guard:
            message = wait_until(ask)
            with pytest.raises(UnavailableError):
                guard.judge(*small_round("a", "b"))
        return message


@pytest.fixture
def stack(tmp_path):
    with Stack(tmp_path) as stack:
        yield stack


def grow_again(stack):
    """From the older copy, operators take the store past the revision that was seen."""
    come_back(stack.redis, stack.older)
    stack.restart()
    for name in "xyz":
        stack.store.ban("default", name, **WHY)


LOSSES = {
    "empty": lambda stack: come_back(stack.redis),
    "older": lambda stack: come_back(stack.redis, stack.older),
    "grown again": grow_again,
    **{
        f"no key {key}": lambda stack, key=key: stack.delete(key)
        for key in ("state", "clients", "ids", "history", "revisions")
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_a_guard_notices_what_restarted_services_cannot(stack, loss):
    LOSSES[loss](stack)
    stack.restart()
    message = stack.refusal(stack.bookmark)
    assert (status := stack.run("status --json")).code == 3
    assert status.json["problems"][0] in message

    assert stack.run(advised(message, "import").replace("FILE", str(stack.backup))).code == 0
    with RemoteGuard(stack.address, bookmark=stack.bookmark) as guard:
        assert guard.eligible(["a", "b"]) == ["a"]
        assert guard.judge(*small_round("a")).round == 3
    assert stack.run("status").code == 0


def test_the_service_notices_for_a_caller_that_keeps_no_position(stack):
    come_back(stack.redis)
    message = stack.refusal(None)
    stack.store.ban("default", "b", **WHY)
    assert stack.run(advised(message, "accept")).code == 0
    with RemoteGuard(stack.address, bookmark=stack.bookmark) as guard:
        assert guard.eligible(["a", "b"]) == ["a"]
        assert guard.judge(*small_round("a")).round == 1


def test_a_lost_refusal_by_the_screen_holds_and_is_made_again_after_accepting(tmp_path):
    def images(seed):
        return np.random.default_rng(seed).integers(0, 256, (400, 16, 16), np.uint8)

    Screen.fit(images(100)).save(screen := tmp_path / "screen.safetensors")
    with InProcess(tmp_path, detector={"policy": "none", "screen": screen}, quorum=1) as federation:

        def refused():
            return not federation.store.read("default", ["blank"]).standing("blank").eligible

        federation.run_worker("blank", images=images(0) * 0)
        wait_until(lambda: refused() and federation.status().members)
        federation.stop_detector()
        (tmp_path / "reputation.sqlite").unlink()
        federation.start_detector()
        federation.wait_for(lambda status: HOLD in status.problem)
        assert not refused()
        admin.accept_loss(federation.store, "default", **WHY)
        wait_until(refused)


@pytest.mark.slow
def test_status_names_a_frozen_redis(stack, monkeypatch):
    monkeypatch.setenv("FEDWARDEN_OPERATOR__TIMEOUT_SECONDS", "2")
    stack.redis.process.send_signal(signal.SIGSTOP)
    try:
        cause = f"Redis at 127.0.0.1:{stack.redis.port} cannot be used"
        message = wait_until(lambda: cause in (said := stack.run("status").refusal) and said)
    finally:
        stack.redis.process.send_signal(signal.SIGCONT)
    assert "Check the service there" not in message
    wait_until(lambda: stack.run("status").code == 0)
