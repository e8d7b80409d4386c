"""The scorecard, its stored runs, and which results outlive a change of the code."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fedwarden.errors import FormatError, InputError
from fedwarden_lab import results, scorecard
from fedwarden_lab.experiment import load_experiment
from fedwarden_lab.results import Results
from support.commands import fedwarden
from support.lab import SMALL, small_data

CARD = """
scorecard = true
seeds = [100, 101]
grid.defence = ["hardened"]

[[cases]]
label = "plain"
grid.attack = ["none", "boost"]

[[cases]]
label = "patch"
seeds = [100]
attack = "badnets"
defence = "median"

[settings]
dataset = "small"
""" + "".join(f"{key} = {value}\n" for key, value in SMALL.items())
ROW = scorecard.Row("digits", "none", "hardened", "hash", {"gap": 0.1, "honest_out": 1})
PRINT_NAMES = """
from pathlib import Path
from fedwarden_lab.results import Results
from fedwarden_lab.spec import RunSpec
for defence in ("honest-only", "flame", "median", "hardened"):
    print(Results(Path(), (Path(),)).path(RunSpec(dataset="small", defence=defence)).name)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, test = small_data().train, small_data().test
    np.savez("small.npz", x_train=train.x, y_train=train.y, x_test=test.x, y_test=test.y)
    Path("card.toml").write_text(CARD)


def bench(options):
    return fedwarden(f"bench card.toml --data {Path.cwd()} --jobs 1 --cache cache {options}")


def cells(text):
    """Each row's cells that are not empty, by its three labels."""
    rows = [re.split(" {2,}", line) for line in text.split("\n\n")[0].splitlines()[1:]]
    return {tuple(row[:3]): row[3:] for row in rows}


def test_a_second_folder_runs_only_the_policy_and_repeats_the_stored_run():
    first = bench("--out a --save-baseline card.baseline.json")
    assert first.error.startswith("Runs to do: 13.")
    rows = cells(first.out)
    assert list(rows) == [
        ("plain", "none", "hardened"),
        ("plain", "boost", "hardened"),
        ("patch", "badnets", "median"),
    ]
    assert {row[-1] for row in rows.values()} == {"no baseline"}
    runs = json.loads(Path("a/card.json").read_text())["runs"]
    for column, defence in ((1, "hardened"), (2, "none")):
        labels = {"case": "plain", "attack": "boost", "defence": defence}
        gaps = [run["figures"]["gap"] for run in runs if run["labels"] == labels]
        shown = float(rows["plain", "boost", "hardened"][column])
        assert (len(gaps), shown) == (2, pytest.approx(100 * np.mean(gaps), abs=0.051))

    next(Path("cache/cpu").iterdir()).write_text("damaged")
    second = bench("--out b --save-baseline again.json")
    assert second.error.startswith("Runs to do: 5.")
    assert "got worse: 0 of the 3" in second.out
    assert Path("again.json").read_text() == Path("card.baseline.json").read_text()

    stored = scorecard.read_baseline(Path("again.json"))
    better = replace(stored[1], figures={"gap": stored[1].figures["gap"] - 0.03})
    scorecard.write_baseline(Path("better.json"), [better])
    third = bench("--out b --report-only --baseline better.json")
    assert cells(third.out)["plain", "boost", "hardened"][-1] == "Gap +3.0"
    assert "got worse: 1 of the 1" in third.out


@pytest.mark.parametrize(
    ("changes", "shown"),
    [
        ({"figures": {"gap": 0.105, "honest_out": 0}}, "10.5 0"),
        ({"figures": {"gap": 0.12, "honest_out": 3}}, "12.0 3 Gap +2.0, Lost +2"),
        ({"figures": {"gap": -math.inf}}, "diverged Gap diverged"),
        ({"figures": {}}, "not finished"),
        ({"settings": "other"}, "10.0 1 no baseline"),
    ],
)
def test_a_row_is_compared_with_its_like_after_being_stored(changes, shown):
    scorecard.write_baseline(Path("now.json"), [replace(ROW, **changes)])
    (row,) = cells(scorecard.table(scorecard.read_baseline(Path("now.json")), [ROW])).values()
    assert " ".join(row) == shown


def test_a_baseline_of_format_1_opens():
    rows = scorecard.read_baseline(Path(__file__).parents[1] / "fixtures/scorecard-1.json")
    assert f"got worse: 0 of the {len(rows)} " in scorecard.table(rows, rows)
    assert {"digits", "reviews", "resnet"} < {row.case for row in rows}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[", "not a file that --save-baseline wrote"),
        ('{"format_version": 1, "rows": [3]}', "not a file that --save-baseline wrote"),
        ('{"format_version": 2}', "upgrade fedwarden"),
    ],
)
def test_a_damaged_or_newer_baseline_is_named(content, message):
    Path("old.json").write_text(content)
    with pytest.raises(FormatError, match=rf"old\.json.*{message}"):
        scorecard.read_baseline(Path("old.json"))


def test_the_presets_baseline_has_every_row():
    experiment = load_experiment("scorecard")
    stored = {(row.settings, row.defence) for row in scorecard.read_baseline(experiment.baseline)}
    rows = (row for row, _ in scorecard.group_by_row(experiment.points))
    assert stored == {(row.settings, row.defence) for row in rows}


def test_all_missing_files_are_named_at_once():
    refusal = fedwarden("bench scorecard --data .").refusal
    assert all(name in refusal for name in ("written-digits.npz", "reviews.csv", "cifar10-train"))


def test_only_a_scorecard_takes_a_baseline():
    assert "quick lacks `scorecard = true`" in fedwarden("bench quick --save-baseline b").refusal
    assert not Path("b").exists()


def test_a_case_cannot_mix_screening_with_training():
    Path("card.toml").write_text("[[cases]]\nlabel = 'a'\nkind = 'screening'")
    with pytest.raises(InputError, match="screening cannot join the kind federation"):
        load_experiment("card.toml")


@pytest.mark.slow
def test_an_edit_renews_just_the_results_that_could_depend_on_it():
    for package in (results.LIBRARY, results.LAB):
        shutil.copytree(package, Path("code", package.name), ignore=shutil.ignore_patterns("demo"))
    Path("code/fedwarden_lab/demo").mkdir()

    def names():
        environment = os.environ | {"PYTHONPATH": "code"}
        command = [sys.executable, "-c", PRINT_NAMES]
        return np.array(subprocess.check_output(command, env=environment, text=True).split())

    before = names()
    for edited, renewed in [
        (["fedwarden/policies/base.py", "fedwarden_lab/tables.py"], [False, False, False, True]),
        (["fedwarden/rules/trimming.py"], [True] * 4),
        (["fedwarden_lab/training.py"], [True] * 4),
    ]:
        for name in edited:
            with Path("code", name).open("a") as file:
                file.write("# Edited.\n")
        after = names()
        assert (after != before).tolist() == renewed
        before = after


def test_a_cache_that_cannot_be_written_loses_no_result():
    spec = load_experiment("card.toml").points[0].spec
    kept = Results(Path("runs"), (Path.cwd(),), cache=Path("small.npz/cache"))
    results.write_result(kept.path(spec), spec, {"accuracy": 0.5})
    kept.store_in_cache(spec)
    assert kept.read(spec) == {"accuracy": 0.5}
