"""Each of the first release's services, between today's, when Redis comes back empty."""

import shutil
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from benchmarks.seaweed import Seaweed

from fedwarden import admin
from fedwarden.stores.remote import RemoteStore
from fedwarden_serving.processes import ServiceProcess
from support.deployment import Deployment
from support.waiting import wait_until

ARCHIVE = Path(__file__).parents[1] / "release/record/code-0.1.0.tar.xz"
SECTIONS = {
    "aggregator": {"rounds": 2, "quorum": 2},
    "detector.federations.default": {"policy": "none"},
}


class Mixed(Deployment):
    def __init__(self, folder, released, sections=SECTIONS):
        super().__init__(folder, sections)
        self.released = released
        with tarfile.open(ARCHIVE) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder / "release")

    def launch(self, name):
        env = {"PYTHONPATH": str(self.folder / "release")} if name == self.released else {}
        log = self.folder / f"{name}.log"
        self.services[name] = ServiceProcess(name, "--config", self.config, log=log, env=env)


@pytest.mark.slow
@pytest.mark.parametrize("released", ["aggregator", "detector", "reputation"])
def test_rounds_run_and_todays_reputation_service_holds_them_for_the_others(tmp_path, released):
    with Mixed(tmp_path, released) as federation:
        sites = federation.sites("ab")
        assert all(site.play() for site in sites)
        federation.wait_for_round(1)
        updates = [site.train() for site in sites]
        # Past the detector, since the release's own passes no lineage on.
        address = federation.services["reputation"].wait_ready()
        store = federation.enter_context(closing(RemoteStore(address)))
        backup = admin.export_federation(store, "default")
        if released != "reputation":
            federation.redis.stop()
            shutil.rmtree(federation.redis.folder)
            federation.redis.start()
            wait_until(lambda: "Rounds hold" in (tmp_path / "reputation.log").read_text())
            admin.import_federation(store, "default", backup)
        assert all(site.submit(update) for site, update in zip(sites, updates, strict=True))
        federation.wait_for_round(2)
        assert federation.records()["a"].reviews == 2


@pytest.mark.slow
def test_an_aggregator_with_a_bucket_sends_the_released_detector_the_bytes(tmp_path):
    with Seaweed(tmp_path / "seaweed") as seaweed:
        sections = SECTIONS | {"aggregator.storage": seaweed.table()}
        with Mixed(tmp_path, "detector", sections) as federation:
            assert all(site.play() for site in federation.sites("ab"))
            assert federation.wait_for_round(1).history[0].accepted == 2
    assert "detector_refused_keys" in (tmp_path / "aggregator.log").read_text()
