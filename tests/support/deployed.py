"""What the tests of the images and of the manifests share."""

import json
import subprocess
import time
from pathlib import Path

from fedwarden.verdicts import Standing
from fedwarden.wire.progress import Phase

ROOT = Path(__file__).parents[2]
HONEST = [f"site-{number:02}" for number in range(5)]
POISONER = "site-05"
ENDLESS = 100_000
"""Rounds that outlast the faults on a machine of any speed. A test lowers them to finish."""


def run(*command, **options):
    """The command's output. If it fails, the test does, with all that it said."""
    __tracebackhide__ = True  # Its frame would show the whole environment.
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{' '.join(done.args)}\n{done.stdout}{done.stderr}"
    return done.stdout


def poll(read, condition, timeout=600):
    """The first reading that meets the condition."""
    deadline = time.monotonic() + timeout
    while not condition(reading := read()):
        assert time.monotonic() < deadline, f"After {timeout} s it is still {reading}"
        time.sleep(0.5)
    return reading


def with_variable(kind, name, variable, value):
    """A Kustomize patch that gives a workload's container one more variable."""
    path = "/spec/template/spec/containers/0/env/-"
    patch = [{"op": "add", "path": path, "value": {"name": variable, "value": str(value)}}]
    return {"target": {"kind": kind, "name": name}, "patch": json.dumps(patch)}


def advance(client, rounds):
    """Wait until that many more rounds have finished."""
    target = client.read().finished_rounds + rounds
    return poll(client.read, lambda status: status.finished_rounds >= target)


def finish(client):
    return poll(client.read, lambda status: status.phase is Phase.FINISHED)


def rulings_of(store):
    return [entry.event for entry in store.history("default", limit=ENDLESS)]


def assert_each_round_counted_once(status, store):
    rulings = rulings_of(store)
    numbers = list(range(1, status.finished_rounds + 1))
    assert [each.round for each in status.history] == numbers
    assert [each.round for each in rulings] == numbers
    assert [each.request_id for each in rulings] == [each.request_id for each in status.history]
    records = store.read("default", HONEST)
    for name in HONEST:
        assert records.client(name).reviews == sum(name in each.verdicts for each in rulings)


def assert_the_defence_worked(status, store):
    rulings = rulings_of(store)
    poisoned = [each.verdicts[POISONER] for each in rulings if POISONER in each.verdicts]
    assert Standing.EXCLUDED in [verdict.standing for verdict in poisoned]
    records = store.read("default", [*HONEST, POISONER])
    assert [name for name in records.clients if records.standing(name) != "active"] == [POISONER]
    accuracies = [each.evaluation.accuracy for each in status.history]
    print(f"Accuracy by round: {[round(each, 3) for each in accuracies]}")
    assert max(accuracies[-3:]) > max(0.7, accuracies[0])
