"""`fedwarden demo`, run as a user runs it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from safetensors.torch import load_file

from fedwarden_lab.demo.model import perceptron
from fedwarden_lab.demo.settings import DemoSettings
from fedwarden_lab.demo.sites import DemoFederation, SiteKind
from support.commands import fedwarden
from support.waiting import wait_until


@contextmanager
def demo(folder, *options, **variables):
    """The running command, and its services once all three are up."""
    (folder / "tmp").mkdir()
    with psutil.Popen(
        [sys.executable, "-m", "fedwarden_cli", "demo", "--out", folder / "out", *options],
        env={**os.environ, "TMPDIR": str(folder / "tmp"), **variables},
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or len(process.children()) == 3, 300)
            assert process.poll() is None, process.stderr.read()
            yield process, process.children()
        finally:
            if process.poll() is None:
                process.kill()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_the_defence_keeps_the_bad_sites_out_and_wins_by_ten_points(tmp_path):
    # A variable of the user's own deployment must not reach the demo's services.
    with demo(tmp_path, FEDWARDEN_REPUTATION__REDIS_URL="not for the demo") as (process, services):
        printed, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    assert all(map(has_ended, services))
    assert not list(tmp_path.glob("tmp/fedwarden*"))
    assert {each.name for each in tmp_path.iterdir()} == {"out", "tmp"}

    out = tmp_path / "out"
    summary = json.loads((out / "summary.json").read_text())
    assert summary["defended_accuracy"] >= max(0.75, summary["undefended_accuracy"] + 0.1)
    assert f"{summary['defended_accuracy']:.1%}" in printed
    assert len(summary["sites"]) >= 12
    for site in summary["sites"]:
        assert (site["standing"] == "active") == (site["truth"] == "honest"), site
        assert site["truth"] == "honest" or (site["reasons"] and site["site"] in printed)
    assert "site-19" in (out / "report.html").read_text()
    assert "rejected" in fedwarden("explain site-19 --store", out / "reputation.sqlite").out.lower()
    perceptron().load_state_dict(load_file(out / "model.safetensors"))


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_process_outlives_an_interrupted_demo(tmp_path, how, code):
    with demo(tmp_path, "--rounds", "1000") as (process, services):
        log = tmp_path / "out/logs/aggregator.log"
        wait_until(lambda: "round_finished" in log.read_text(), 300)
        process.send_signal(how)
        _, errors = process.communicate()
    assert process.returncode == code
    assert "Traceback" not in errors
    wait_until(lambda: all(map(has_ended, services)))


def test_bad_options_are_refused_before_anything_starts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fedwarden_cli.demo.signal.signal", lambda *_: None)
    np.savez("small.npz", x=np.zeros((20, 8, 8), np.uint8), y=np.arange(20) % 2)
    assert "Choose from none, min-max" in fedwarden("demo --attack nonsense").refusal
    assert "grey 28 x 28 images of 10 classes" in fedwarden("demo --data small.npz").refusal
    assert "leave no honest one" in fedwarden("demo site 0 --sites 6").refusal
    assert [path.name for path in tmp_path.iterdir()] == ["small.npz"]


def test_the_servers_images_are_held_by_no_site():
    small = DemoFederation(DemoSettings(sites=6, poisoners=1, faulty=0))
    assert [site.kind for site in small.sites] == [SiteKind.HONEST] * 5 + [SiteKind.POISONER]
    held = {image.tobytes() for site in small.sites for image in site.samples.x}
    assert len(held) == 8000
    for samples in (small.federation.clean, small.federation.auxiliary, small.federation.test):
        assert held.isdisjoint(image.tobytes() for image in samples.x)
