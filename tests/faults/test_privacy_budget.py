"""A private site's ε beside `dp-accounting`, after kills throughout a round and a rollback."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from fedwarden.wire.progress import Phase
from fedwarden_aggregator.state import StateFolder
from support.deployment import write_config
from support.federation import InProcess
from support.privacy import LINEAR, reference_epsilon, rows

# It writes down, apart from the ledger, each step's noise and each update that leaves.
MODEL = """
import os, signal, torch
from fedwarden_worker.privacy.dp_sgd import DpSgd
from fedwarden_worker.session import Session

def note(event):
    with open("events", "a") as file:
        print(event, file=file)
    if os.environ["KILL_AT"] == event.split()[0] and next(count) == 2:
        os.kill(os.getpid(), signal.SIGKILL)

def gradients(self, parameters, plan, real=DpSgd.gradients):
    note("begin")
    for each in real(self, parameters, plan):
        note(f"step {plan.noise_multiplier} {plan.sample_rate}")
        yield each

def submit(self, *arguments, real=Session.submit):
    note("sending")
    stored = real(self, *arguments)
    note("sent")
    return stored

if Session.submit.__qualname__ == "Session.submit":  # This file runs once for each model built.
    count, DpSgd.gradients, Session.submit = iter(range(1, 999)), gradients, submit

def build():
    return torch.nn.Linear(4, 2)
"""


def plain(task):
    return task.weights, 40


@pytest.mark.slow
def test_epsilon_is_never_understated_and_is_within_5_percent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)
    x, y = rows(200)
    np.savez("rows.npz", x=x, y=y)
    events = tmp_path / "events"

    def run_site(kill_at):
        monkeypatch.setenv("KILL_AT", kill_at)
        run = subprocess.run([sys.executable, "-m", "fedwarden_cli", "worker"], timeout=300)
        assert run.returncode == (-signal.SIGKILL if kill_at else 0)
        rounds = [each.splitlines() for each in events.read_text().split("begin\n")]
        steps = [e for lines in rounds if "sending" in lines for e in lines if e.startswith("step")]
        said = federation.status().privacy["a"]
        assert said.steps == len(steps)
        if steps:
            (mechanism,) = set(steps)
            reference = reference_epsilon(*map(float, mechanism.split()[1:]), len(steps), 1e-5)
            print(f"{kill_at or 'end'}: {len(steps)} steps, {said.epsilon} and {reference}")
            assert reference <= said.epsilon <= min(3, 1.05 * reference)
        return said

    waits = {"deadline_seconds": 3600, "absent_seconds": 3600}
    options = {"rounds": 8, "quorum": 1, "min_clients": 2, "initial": LINEAR, **waits}
    with InProcess(tmp_path / "server", **options) as federation:
        worker = {"aggregator": federation.address, "client_id": "a", "model": "model.py:build"}
        worker |= {"data": "rows.npz", "batch_size": 20}
        tables = {"worker": worker, "worker.privacy": {"epsilon": 3, "delta": 1e-5}}
        write_config(tmp_path / "fedwarden.toml", tables)
        _, other = federation.run_worker("b", plain)
        assert [run_site(each).steps for each in ("step", "sending", "sent")] == [0, 20, 40]
        federation.wait_for_round(3)
        federation.stop_aggregator()
        with StateFolder(federation.state_dir, "default") as state:
            state.roll_back(1)
        federation.start_aggregator()
        said = run_site("")
        other.result(120)
        status = federation.status()
    # One update never arrived and two were rolled back, so the site misses the last three rounds.
    assert (said.steps, said.exhausted, status.phase) == (80, True, Phase.FINISHED)
    assert [each.updates for each in status.history] == [2] * 5 + [1] * 3
    assert (tmp_path / "state/sites/a/shared.safetensors").exists()
