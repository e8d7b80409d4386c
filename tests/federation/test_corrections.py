"""A ruling's correction in the aggregator's model, also after a crash."""

import signal
import threading

import numpy as np
import pytest

from fedwarden import LocalGuard, Update
from fedwarden.wire.ruling_stream import ruling_messages
from fedwarden_detector import servicer
from fedwarden_serving.processes import ServiceProcess
from support.deployment import write_config
from support.federation import INITIAL, InProcess
from support.repairs import corrected, correction_of, make_detectors_repair
from support.tensors import assert_same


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


@pytest.fixture(autouse=True)
def _repairing(monkeypatch):
    make_detectors_repair(monkeypatch)


def play(sites):
    """The updates that they sent."""
    results = {site: site.train() for site in sites}
    assert all(site.submit(result) for site, result in results.items())
    return [Update(site.name, *result) for site, result in results.items()]


def test_the_checkpoint_is_the_average_plus_the_correction(tmp_path):
    with InProcess(tmp_path, quorum=2) as federation:
        updates = play(sites := federation.sites("ab"))
        federation.wait_for_round(1)
        shown = sites[0].session.verdict().verdict
    plain = LocalGuard(policy="none").review(INITIAL, updates).weights
    for name, array in corrected(plain, correction_of(INITIAL)).items():
        np.testing.assert_allclose(federation.checkpoint(1)[name], array, atol=1e-6)
    assert shown.repaired == 0.31


@pytest.mark.slow
def test_a_kill_between_the_ruling_and_the_checkpoint_changes_nothing(tmp_path, monkeypatch):
    settings = {"rounds": 2, "quorum": 2, "server_optimizer": "momentum"}
    with InProcess(tmp_path / "calm", **settings) as calm:
        sites = calm.sites("ab")
        play(sites), play(sites)
        calm.wait_for_round(2)

    recorded, killed = threading.Event(), threading.Event()

    def held_back(ruling, position):
        if ruling.round == 2:
            recorded.set()
            killed.wait(120)
        yield from ruling_messages(ruling, position)

    monkeypatch.setattr(servicer, "ruling_messages", held_back)
    with Killable(tmp_path / "killed", **settings) as federation:
        sites = federation.sites("ab")
        play(sites), play(sites)
        assert recorded.wait(120)
        federation.stop_aggregator()
        killed.set()
        federation.stop_detector()
        federation.start_detector()
        federation.start_aggregator()
        federation.wait_for_round(2)
        assert [ruling.round for ruling in federation.rulings()] == [1, 2]
    assert_same(federation.checkpoint(2), calm.checkpoint(2))
