"""`fedwarden bench`, with real worker processes."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fedwarden_cli.__main__ import main
from fedwarden_lab.attacks import ATTACKS
from fedwarden_lab.defences import DEFENCES
from fedwarden_lab.experiment import load_experiment, presets
from fedwarden_lab.models import MODELS
from fedwarden_lab.results import Results
from fedwarden_lab.runner import pending
from support.lab import SMALL, small_data

SETTINGS = "[settings]\ndataset = 'small'\n" + "".join(f"{k} = {v}\n" for k, v in SMALL.items())
PLUGINS = """
import os
import time
from dataclasses import dataclass

import numpy as np
from torch import nn

from fedwarden_lab.attacks import Attack
from fedwarden_lab.defences import Merge, Defence, average


@dataclass
class Constant(Attack):
    value: float

    def forge(self, context):
        return np.full_like(context.weights, self.value)


class Short(Attack):
    def forge(self, context):
        return np.zeros(3)


class Stall(Attack):
    def forge(self, context):
        time.sleep(float(os.environ.get("STALL", 0)))
        return context.own


class NoConstants(Defence):
    def decide(self, round_):
        constant = round_.updates[:, :100].std(axis=1) == 0
        return Merge(average(round_, ~constant), round_.only(constant).clients)


def normed(channels, size, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(size * size, classes), nn.BatchNorm1d(classes))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, test = small_data().train, small_data().test
    np.savez("small.npz", x_train=train.x, y_train=train.y, x_test=test.x, y_test=test.y)
    Path("study").mkdir()
    Path("study/mine.py").write_text(PLUGINS)


def write(grid, top="seeds = [100]"):
    Path("study/trial.toml").write_text(f"{top}\n{SETTINGS}\n[grid]\n{grid}")
    return load_experiment("study/trial.toml")


def bench(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["bench", *arguments])
    return stop.value.code, *capsys.readouterr()


TRIAL = ("study/trial.toml", "--data", ".", "--jobs", "1", "--cache", "cache")


def results():
    return Results(Path("runs"), (Path.cwd(),))


def saved():
    return {path: path.stat().st_mtime_ns for path in Path("runs/results").glob("*.json")}


def reported():
    runs = json.loads(Path("runs/trial.json").read_text())["runs"]
    return {(run["labels"]["defence"], run["labels"]["attack"]): run["figures"] for run in runs}


def test_shards_share_a_grid_and_together_give_its_report(capsys):
    experiment = write("defence = ['median']\nattack = ['ipm', 'boost']")
    parts = [pending(experiment, results(), (index, 2)) for index in range(2)]
    assert sorted(map(len, parts)) == [2, 3]

    code, out, progress = bench(capsys, *TRIAL, "--shard", "0/2")
    assert (code, len(saved())) == (0, 3)
    assert "Some runs have not finished" in out
    assert "[3/3" in progress
    assert pending(experiment, results()) == parts[1]

    first = saved()
    code, out, _ = bench(capsys, *TRIAL, "--shard", "1/2", "--jobs", "2")
    assert (code, len(saved())) == (0, 5)
    assert saved().items() > first.items()
    figures = reported()
    reference, median = figures["honest-only", "ipm"], figures["median", "boost"]
    assert median["gap"] == reference["accuracy"] - median["accuracy"]
    assert f"{100 * median['accuracy']:.1f}" in out
    assert len(figures) == 6
    for plot in ("seeds", "curves"):
        assert Path(f"runs/trial-1-{plot}.png").read_bytes().startswith(b"\x89PNG")
    assert len(pending(experiment, results(), fresh=True)) == 5


def test_plug_ins_load_from_beside_the_file_and_a_broken_one_fails_alone(capsys):
    experiment = write(
        """
        model = ["mine.py:normed"]
        defence = [{ name = "mine.py:NoConstants", label = "mine" }]
        attack = [{ name = "mine.py:Constant", value = 2, label = "twos" }, "mine.py:Short"]
        """
    )
    code, _, progress = bench(capsys, *TRIAL)
    assert code == 1
    assert "answered with shape (3,)" in progress
    assert "2 of 5 runs failed" in progress
    figures = reported()
    assert (figures["mine", "twos"]["caught"], figures["mine", "twos"]["honest_flagged"]) == (1, 0)
    assert figures["none", "twos"]["caught"] == 0

    assert len(pending(experiment, results())) == 2
    Path("study/mine.py").write_text(PLUGINS + "\n# Edited.\n")
    assert len(pending(experiment, results())) == 5


def test_an_interrupted_grid_resumes_with_what_is_left(capsys, monkeypatch):
    write("attack = ['ipm', 'mine.py:Stall']")
    with monkeypatch.context() as patch:
        patch.setenv("STALL", "600")
        command = [sys.executable, "-m", "fedwarden_cli", "bench", *TRIAL]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    with process:
        try:
            assert any(line.startswith("[2/3") for line in process.stderr)
            process.send_signal(signal.SIGINT)
            assert process.wait(120) == 130
        finally:
            process.kill()
    before = saved()
    code, _, progress = bench(capsys, *TRIAL)
    assert (code, len(before), len(saved())) == (0, 2, 3)
    assert saved().items() > before.items()
    assert progress.startswith("Runs to do: 1.")


def test_the_list_names_everything_that_an_experiment_can_use(capsys):
    code, out, _ = bench(capsys, "--list")
    listed = {line.split()[0] for line in out.splitlines() if line.startswith("  ")}
    assert code == 0
    assert listed >= {*ATTACKS, *DEFENCES, *MODELS, *presets(), "cifar100"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shard 2/2", "--shard must be I/N"),
        ("--seeds one", "--seeds must be whole numbers"),
        ("--set rounds", "--set takes KEY=VALUE"),
        ("--set round=3", "use rounds"),
        ("--grid attack=ipm,lye", "There is no attack 'lye'"),
        ("--case first", "case cannot be 'first'"),
        ("--data nowhere", "nowhere does not exist"),
        ("--set dataset=large", "No data folder holds large-train.npz"),
        ("--device abacus", "The device 'abacus' cannot be used"),
        ("--out small.npz", "small.npz"),
    ],
)
def test_a_mistake_is_one_line(capsys, arguments, message):
    write("attack = ['ipm']")
    code, out, error = bench(capsys, *TRIAL, *arguments.split())
    assert (code, out) == (1, "")
    assert error.splitlines()[-1].startswith("error: ")
    assert message in error.splitlines()[-1]
