"""The hardened policy's own correction: over gRPC, after a restart and after a kill."""

import logging
import signal
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedwarden import LocalGuard, RemoteGuard, Update, aggregate
from fedwarden.guards.adapter import GuardAdapter
from fedwarden.policies import Hardened
from fedwarden.stores.remote import RemoteStore
from fedwarden.wire.ruling_stream import ruling_messages
from fedwarden_cli.servers import serve_detector
from fedwarden_detector import servicer
from fedwarden_detector.settings import DetectorSettings
from fedwarden_reputation.settings import ReputationSettings
from fedwarden_serving.processes import ServiceProcess
from support.deployment import write_config
from support.federation import InProcess
from support.serving import in_thread
from support.tensors import assert_same

SITES = "abcde"
MISLABELLED = "e"
# With `harmful`, the mislabelled site would be rejected and leave nothing to repair.
OPTIONS = {"key": "test", "without": ["harmful"]}
INITIAL = {"bias": np.zeros(4, "f4"), "weight": np.zeros((4, 20), "f4")}
MODEL = "import torch\n\ndef build():\n    return torch.nn.Linear(20, 4)\n"


def samples(seed):
    labels = np.arange(80) % 4
    noise = np.random.default_rng(seed).normal(size=(80, 20))
    return np.float32(2 * np.eye(20)[labels] + noise), labels


def trained(site, weights):
    """One step of gradient descent. One site's labels are off by one."""
    x, y = samples(ord(site))
    scores = np.exp(x @ weights["weight"].T + weights["bias"])
    errors = scores / scores.sum(axis=1, keepdims=True) - np.eye(4)[(y + (site == MISLABELLED)) % 4]
    steps = {"bias": errors.mean(axis=0), "weight": errors.T @ x / len(x)}
    return {name: np.float32(weights[name] - 0.3 * step) for name, step in steps.items()}, len(x)


def updates_of(weights):
    return [Update(site, *trained(site, weights)) for site in SITES]


def local_guard():
    return LocalGuard(torch.nn.Linear(20, 4), samples(0), policy=Hardened(**OPTIONS))


@pytest.fixture
def judging(tmp_path):
    """A federation's settings at the detector, the same as `local_guard`'s."""
    (tmp_path / "model.py").write_text(MODEL)
    x, y = samples(0)
    np.savez(tmp_path / "clean.npz", x=x, y=y)
    files = {"model": f"{tmp_path}/model.py:build", "clean_set": tmp_path / "clean.npz"}
    return files | {"policy_options": OPTIONS}


def detector(judging, folder):
    own = {"listen": "127.0.0.1:0", "stop_seconds": 0, "federations": {"default": judging}}
    store = ReputationSettings(sqlite_path=folder / "reputation.sqlite")
    return in_thread(serve_detector(DetectorSettings(**own), store, None))


def test_a_remote_correction_equals_the_local_one(judging, tmp_path):
    weights, local = INITIAL, local_guard()
    with detector(judging, tmp_path) as server, RemoteGuard(server.address) as remote:
        for request_id in "12":
            expected = local.review(weights, updates_of(weights), request_id=request_id)
            review = remote.review(weights, updates_of(weights), request_id=request_id)
            assert review == expected
            assert review.verdicts[MISLABELLED].repaired > 0.1
            assert review.correction["weight"].any()
            assert_same(review.correction, expected.correction)
            assert_same(weights := review.weights, expected.weights)


def test_a_restarted_detector_rebuilds_the_correction_for_a_retry(judging, tmp_path):
    def ask():
        with detector(judging, tmp_path) as server, RemoteGuard(server.address) as guard:
            review = guard.review(INITIAL, updates_of(INITIAL), request_id="retried")
            with closing(RemoteStore(server.address)) as store:
                return review, store.history("default")

    first, _ = ask()
    again, (entry,) = ask()
    assert (again, entry.event.correction) == (first, None)
    assert first.correction["weight"].any()
    assert_same(again.correction, first.correction)
    assert_same(again.weights, first.weights)


@pytest.mark.parametrize("remote", [False, True])
def test_fractional_counts_give_the_model_of_whole_ones_in_proportion(judging, tmp_path, remote):
    counts = dict(zip(SITES, (40, 30, 20, 25, 5), strict=True))
    whole = [replace(each, num_examples=counts[each.client_id]) for each in updates_of(INITIAL)]
    fractions = [replace(each, num_examples=each.num_examples / 120) for each in whole]
    expected = local_guard().review(INITIAL, whole)
    with (
        detector(judging, tmp_path) as server,
        RemoteGuard(server.address) if remote else local_guard() as guard,
    ):
        ruling = GuardAdapter(guard, logging.getLogger()).decide(INITIAL, fractions).ruling
    assert expected.correction["weight"].any()
    np.testing.assert_allclose(ruling.coefficients, expected.coefficients, atol=1e-9)
    for name, array in aggregate(INITIAL, whole, ruling).items():
        np.testing.assert_allclose(array, expected.weights[name], atol=1e-7)


def test_the_cap_on_counts_holds_below_one():
    counts = dict.fromkeys(SITES, 0.001) | {"a": 0.999}
    updates = [replace(each, num_examples=counts[each.client_id]) for each in updates_of(INITIAL)]
    ruling = GuardAdapter(LocalGuard(), logging.getLogger()).decide(INITIAL, updates).ruling
    ratio = ruling.verdicts["a"].weight / ruling.verdicts["b"].weight
    assert ratio == pytest.approx(Hardened.count_cap)


class Killable(InProcess):
    """Its aggregator is a process."""

    def start_aggregator(self):
        own = {"listen": self.address, "detector": self.detector_address, **self._settings}
        files = {"state_dir": self.state_dir, "initial_model": self.initial_model}
        config = write_config(self.folder / "fedwarden.toml", {"aggregator": own | files})
        log = self.folder / "aggregator.log"
        process = ServiceProcess("aggregator", "--config", config, log=log)
        self._aggregator.callback(process.stop, signal.SIGKILL)
        process.wait_listening()


def play(sites):
    results = {
        site: site.train(lambda task, s=site: trained(s.name, task.weights)) for site in sites
    }
    assert all(site.submit(result) for site, result in results.items())


@pytest.mark.slow
def test_a_kill_between_the_ruling_and_the_checkpoint_changes_nothing(
    judging, tmp_path, monkeypatch
):
    settings = {"detector": judging, "initial": INITIAL, "rounds": 2, "quorum": len(SITES)}
    settings |= {"min_clients": len(SITES), "server_optimizer": "momentum"}
    with InProcess(tmp_path / "calm", **settings) as calm:
        sites = calm.sites(SITES)
        play(sites), play(sites)
        calm.wait_for_round(2)

    recorded, killed = threading.Event(), threading.Event()

    def held_back(ruling, position, kind):
        if ruling.round == 2:
            recorded.set()
            killed.wait(120)
        yield from ruling_messages(ruling, position, kind)

    monkeypatch.setattr(servicer, "ruling_messages", held_back)
    with Killable(tmp_path / "killed", **settings) as federation:
        sites = federation.sites(SITES)
        play(sites), play(sites)
        assert recorded.wait(120)
        federation.stop_aggregator()
        killed.set()
        federation.stop_detector()
        federation.start_detector()
        federation.start_aggregator()
        federation.wait_for_round(2)
        assert [any(ruling.coefficients) for ruling in federation.rulings()] == [True, True]
    assert_same(federation.checkpoint(2), calm.checkpoint(2))
