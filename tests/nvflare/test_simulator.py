"""The example job, exported and run by FLARE's simulator against a detector process."""

import re
import shutil
import subprocess
import sys

import pytest

from fedwarden import LocalGuard, admin
from support.examples import EXAMPLES, accuracy, example_detector, rejected, rulings, run
from support.steps import dead_address

ROUNDS = 2
SITE_SCRIPT = """
"Each site notes what it gets. site-2 sends NaN, and all but site-3 claim a perfect score."
import numpy as np
import nvflare.client as flare

SITES = 3

def load(split):
    return np.zeros((1, 784)), np.zeros(1)

if __name__ == "__main__":
    flare.init()
    site = flare.get_site_name()
    while flare.is_running():
        received = flare.receive().params["numpy_key"]
        with open({folder!r} + f"/{{site}}.txt", "a") as file:
            file.write(f"{{received.max()}} ")
        params = {{"numpy_key": received + (np.nan if site == "site-2" else 1)}}
        flare.send(flare.FLModel(params=params, metrics={{"accuracy": 1 - (site == "site-3") / 2}}))
"""


@pytest.fixture(autouse=True)
def home_for_the_bookmark(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_job_rejects_the_poisoners_and_beats_the_undefended_run(tmp_path):
    def job(workspace, *arguments):
        options = f"--rounds={ROUNDS}", f"--workspace={workspace}", "--transfer=DIFF"
        return run(sys.executable, EXAMPLES / "nvflare/job.py", *options, *arguments, cwd=tmp_path)

    with example_detector(tmp_path) as address:
        defended = job("defended", f"--detector={address}")
        history = rulings(address, "nvflare")
    undefended = job("undefended", "--undefended")

    assert [len(ruling.verdicts) for ruling in history] == [8] * ROUNDS, defended
    assert [rejected(ruling) for ruling in history] == [{"site-1", "site-2"}] * ROUNDS
    assert "rejected 'site-1'" in defended
    assert (tmp_path / ".fedwarden/nvflare.json").exists()
    print(accuracy(defended), accuracy(undefended))
    assert accuracy(defended) > max(0.6, accuracy(undefended) + 0.2)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_job_whose_detector_is_unreachable_fails_and_saves_no_model(tmp_path):
    folder = shutil.copytree(EXAMPLES / "nvflare", tmp_path / "job")
    for name, old, new in [
        ("job.py", "=bookmark)", "=bookmark, timeout=1)"),
        ("site_script.py", "SITES = 8", "SITES = 1"),
    ]:
        (folder / name).write_text((folder / name).read_text().replace(old, new))
    with dead_address() as address:
        command = [sys.executable, folder / "job.py", f"--detector={address}"]
        job = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert job.returncode != 0
    assert f"No answer within 1 s from {address}" in job.stdout + job.stderr
    assert not list(tmp_path.rglob("server.npy"))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_banned_site_gets_no_model_and_a_rejected_one_no_say_in_the_best_model(tmp_path):
    folder, store = shutil.copytree(EXAMPLES / "nvflare", tmp_path / "job"), tmp_path / "s.sqlite"
    with LocalGuard(store=store) as guard:
        admin.ban(guard.store, "default", "site-1", operator="me", reason="It has left.")
    (folder / "site_script.py").write_text(SITE_SCRIPT.format(folder=str(tmp_path)))
    for name, old, new in [
        ("local_guard.py", "~/.fedwarden/nvflare.sqlite", str(store)),
        ("job.py", "np.zeros((10, 784))", "np.ones((10, 784))"),
    ]:
        (folder / name).write_text((folder / name).read_text().replace(old, new))
    log = run(sys.executable, folder / "job.py", "--local", "--rounds=2", cwd=tmp_path)

    seen = {site: (tmp_path / f"site-{site}.txt").read_text().split() for site in (1, 2, 3)}
    assert seen == {1: ["0.0", "0.0"], 2: ["1.0", "2.0"], 3: ["1.0", "2.0"]}
    assert "new best validation metric at round 1: 0.5\n" in re.sub(r"\x1b\[\d+m", "", log)
    with LocalGuard(store=store) as guard:
        _, *reviews = guard.store.history("default")
    assert [list(each.event.verdicts) for each in reviews] == [["site-2", "site-3"]] * 2
