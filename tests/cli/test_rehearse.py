"""`fedwarden rehearse`, with its real child processes."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path

import numpy as np
import psutil
import pytest

from fedwarden_aggregator.checkpoints import load_model
from fedwarden_cli.rehearsal.marker import was_rehearsed
from fedwarden_serving.processes import ServiceProcess
from support.commands import fedwarden
from support.waiting import wait_until

PATIENTS = Path(__file__).parents[2] / "docs/patients.csv"
HOSPITALS = ("central", "harbour", "hillside", "lakeview")
STATE = Path("state/aggregator")
COMMAND = (sys.executable, "-m", "fedwarden_cli")

# Training draws from torch's generator at every step, and lets other threads run in between.
RESTLESS = """
import time
_plain = build

def build():
    net = nn.Sequential(nn.Dropout(0.2), _plain())
    net.register_forward_pre_hook(lambda *_: time.sleep(0.002))
    return net
"""


@pytest.fixture
def project():
    assert fedwarden("init . --label readmitted --by hospital --data", PATIENTS).code == 0


def append(name, text):
    with Path(name).open("a") as file:
        file.write(text)


def children():
    return {each.pid for each in psutil.Process().children(recursive=True)}


@contextmanager
def under_way():
    """A long rehearsal that has finished a round, and the processes that it has started."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*COMMAND, "rehearse", "--rounds=9999"], **pipes) as process:
        try:
            assert any(line.startswith("Round ") for line in process.stdout)
            started = psutil.Process(process.pid).children(recursive=True)
            assert len(started) == 3
            yield process, started
        finally:
            process.kill()


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_it_resumes_and_trains_the_model_of_separate_workers(project, monkeypatch, tmp_path):
    append("model.py", RESTLESS)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("FEDWARDEN_DETECTOR__FEDERATIONS__DEFAULT__POLICY_OPTIONS__KEY", "same")
    before = children()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        taken = f"127.0.0.1:{listener.getsockname()[1]}"
        with monkeypatch.context() as patch:
            for key in ("AGGREGATOR__LISTEN", "DETECTOR__LISTEN", "DETECTOR__METRICS_LISTEN"):
                patch.setenv(f"FEDWARDEN_{key}", taken)
            first = fedwarden("rehearse --rounds 2")
            for key in ("AGGREGATOR__DETECTOR", "DETECTOR__REPUTATION", "REPUTATION__LISTEN"):
                patch.setenv(f"FEDWARDEN_{key}", taken)
            second = fedwarden("rehearse --rounds 4")
    assert (first.code, second.code) == (0, 0), (first, second)
    rounds = [line[:12] for line in (first.out + second.out).splitlines() if line[:6] == "Round "]
    assert rounds == ["Round 1 of 2", "Round 2 of 2", "Round 3 of 4", "Round 4 of 4"]
    assert "4 sites, from round 3" in second.out
    assert children() == before
    assert was_rehearsed(STATE)
    for suggested in second.out.split("Next:\n")[1].splitlines():
        assert fedwarden(suggested.split(maxsplit=1)[1]).code == 0
    card = Path("card.html").read_text(encoding="utf-8")
    assert sha256(Path("trained.safetensors").read_bytes()).hexdigest() in card
    assert all(text in card for text in ("This was a rehearsal", "Gain of shared", "<svg"))
    rehearsed = load_model(STATE / "model.safetensors").arrays

    shutil.rmtree("state")
    env = {f"FEDWARDEN_{name}__LISTEN": "127.0.0.1:0" for name in ("DETECTOR", "REPUTATION")}
    env["FEDWARDEN_AGGREGATOR__ROUNDS"] = "4"
    with ExitStack() as stack:
        services = ServiceProcess("all", "--listen=127.0.0.1:0", log=tmp_path / "log", env=env)
        worker = [*COMMAND, "worker", f"--aggregator={stack.enter_context(services).wait_ready()}"]
        flags = ([f"--client-id={each}", f"--data=data/site-{each}.csv"] for each in HOSPITALS)
        workers = [stack.enter_context(subprocess.Popen([*worker, *each])) for each in flags]
        for each in workers:
            stack.callback(each.kill)
        assert [each.wait() for each in workers] == [0] * 4
    for name, array in load_model(STATE / "model.safetensors").arrays.items():
        np.testing.assert_array_equal(rehearsed[name], array)


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_nothing_outlives_it(project, how):
    with under_way() as (process, started):
        process.send_signal(how)
        rest = process.stdout.read()
        if how == signal.SIGINT:
            assert process.wait() == 130
            assert all(map(ended, started))
            assert rest.endswith("The same command goes on from the last finished round.\n")
        wait_until(lambda: all(map(ended, started)))


@pytest.mark.slow
def test_a_service_that_dies_ends_it(project):
    with under_way() as (process, started):
        (detector,) = (each for each in started if "detector" in each.cmdline())
        os.kill(detector.pid, signal.SIGKILL)
        assert "error: The detector was killed by signal 9" in process.stdout.read()
        assert process.wait() == 1
        assert all(map(ended, started))


@pytest.mark.slow
def test_a_site_s_error_ends_it_and_names_the_site(project):
    file, before = Path("data/site-harbour.csv"), children()
    file.write_text(file.read_text().replace("creatinine", "urea"))
    result = fedwarden("rehearse")
    assert result.code == 1
    assert result.error.startswith("error: The site 'harbour' failed: ")
    assert "creatinine" in result.error
    assert children() == before


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["features", "images"])
def test_the_commands_that_init_prints_rehearse_arrays(kind):
    if kind == "features":
        rng = np.random.default_rng(0)
        x = rng.normal(size=(1200, 12)).astype(np.float32)
        np.savez("all.npz", x=x, y=(x[:, 0] > 0).astype(np.int64))
    printed = fedwarden("init ." + " --data all.npz" * (kind == "features")).out.splitlines()
    for words in map(str.split, printed):
        if words[:2] in (["fedwarden", "split"], ["fedwarden", "waffle"]):
            assert fedwarden("", *words[1:]).code == 0
    result = fedwarden("rehearse --rounds 1")
    assert result.code == 0, result
    assert "Round 1 of 1: 6 of 6 updates accepted; test set: accuracy" in result.out
    assert fedwarden("card card.html").code == 0
    assert "site-6" in Path("card.html").read_text(encoding="utf-8")


def test_what_cannot_be_rehearsed_is_refused_before_anything_starts(tmp_path):
    assert "make a project with `fedwarden init`" in fedwarden("rehearse").refusal
    fedwarden("init .")
    assert "write them with `fedwarden split`" in fedwarden("rehearse").refusal
    assert fedwarden("rehearse a.csv").refusal == "a.csv does not exist."
    for name in ("a.csv", "site-a.csv"):
        Path(name).touch()
    assert "would both be the site 'a'" in fedwarden("rehearse a.csv site-a.csv").refusal
    assert "aggregator.quorum = 4" in fedwarden("rehearse a.csv").refusal
    append("fedwarden.toml", "[aggregator.tls]\nca = 'a'\ncert = 'b'\nkey = 'c'\n")
    assert "is set up for real sites" in fedwarden("rehearse a.csv").refusal
    assert not any((tmp_path / name).exists() for name in ("state", "logs"))
