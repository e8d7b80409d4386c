"""The example job, exported and run by FLARE's simulator against a detector process."""

import sys

import pytest

from support.examples import EXAMPLES, accuracy, example_detector, rejected, rulings, run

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
