"""The example job, exported and run by FLARE's simulator against a detector process."""

import shutil
import subprocess
import sys

import pytest

from support.examples import EXAMPLES, accuracy, example_detector, rejected, rulings, run
from support.steps import dead_address

ROUNDS = 2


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
    print(accuracy(defended), accuracy(undefended))
    assert accuracy(defended) > max(0.6, accuracy(undefended) + 0.2)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_job_whose_detector_is_unreachable_fails_and_saves_no_model(tmp_path):
    folder = shutil.copytree(EXAMPLES / "nvflare", tmp_path / "job")
    for name, old, new in [
        ("job.py", '"nvflare")', '"nvflare", timeout=1)'),
        ("site_script.py", "SITES = 8", "SITES = 1"),
    ]:
        (folder / name).write_text((folder / name).read_text().replace(old, new))
    with dead_address() as address:
        command = [sys.executable, folder / "job.py", f"--detector={address}"]
        job = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert job.returncode != 0
    assert f"No answer within 1 s from {address}" in job.stdout + job.stderr
    assert not list(tmp_path.rglob("server.npy"))
