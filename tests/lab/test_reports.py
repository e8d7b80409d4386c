"""Stored results, and the tables made from them."""

import json
import math

import numpy as np
import pytest

from fedwarden.errors import FormatError
from fedwarden_lab.experiment import load_experiment
from fedwarden_lab.report import write_report
from fedwarden_lab.results import Results, read_result, write_result
from support.lab import small, small_data

EXPERIMENT = """
title = "<b>$x^$</b>"
seeds = [1, 2]
metrics = ["accuracy", "gap", "loss"]
settings = { dataset = "small" }
grid = { defence = [{ name = "median", label = "a|b $_$" }], attack = ["ipm", "boost"] }
"""
ACCURACY = {
    ("honest-only", "none"): (0.8, 0.9),
    ("none", "ipm"): (0.5, 0.5),
    ("none", "boost"): (0.1, 0.1),
    ("median", "ipm"): (0.7, 0.8),
    ("median", "boost"): (0.8, None),
}


def results_on(folder, images=20):
    folder.mkdir(exist_ok=True)
    x, y = small_data().train.x, small_data().train.y
    np.savez(folder / "small-train.npz", x=x[:images], y=np.arange(images) % 10)
    np.savez(folder / "small-test.npz", x=x[-10:], y=y[-10:])
    return Results(folder / "runs", (folder,))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "trial.toml").write_text(EXPERIMENT)
    experiment, results = load_experiment(folder / "trial.toml"), results_on(folder)
    for spec in (point.spec for point in experiment.points):
        if accuracy := ACCURACY[spec.defence.name, spec.attack.name][spec.seed - 1]:
            figures = {"accuracy": accuracy, "loss": math.nan if accuracy == 0.1 else 0.5}
            write_result(results.path(spec), spec, figures)
    write_report(experiment, results)
    return results.folder


def rows(report, title):
    table = (report / "trial.md").read_text().split(title)[1].split("\n\n")[1]
    return [[cell.strip() for cell in line[2:-2].split(" | ")] for line in table.splitlines()[2:]]


def test_a_cell_is_the_mean_and_deviation_and_says_when_seeds_are_missing(report):
    assert rows(report, "Accuracy") == [
        ["honest-only", "85.0 ± 7.1", "85.0 ± 7.1", "85.0"],
        ["none", "50.0 ± 0.0", "10.0 ± 0.0", "10.0"],
        [r"a\|b $\_$", "75.0 ± 7.1", "80.0 (1 of 2)", "–"],
    ]


def test_the_gap_is_taken_seed_by_seed(report):
    assert rows(report, "Gap")[2][1:3] == ["10.0 ± 0.0", "0.0 (1 of 2)"]


def test_a_diverged_loss_is_named_in_the_table_and_is_strict_json(report):
    assert rows(report, "Test loss")[1][1:] == ["0.500 ± 0.000", "diverged", "diverged"]
    runs = json.loads((report / "trial.json").read_text(), parse_constant=pytest.fail)["runs"]
    assert {run["figures"]["loss"] for run in runs} == {0.5, "inf"}


def test_a_title_stays_text(report):
    assert (report / "trial.md").read_text().startswith(r"# \<b\>$x^$\</b\>")


def test_a_result_is_reused_under_a_new_label_but_not_for_other_settings_or_data(tmp_path):
    results, spec = results_on(tmp_path / "a"), small(dataset="small", defence="median")
    name = results.path(spec).name
    assert results.path(spec.replace(defence={"name": "median", "label": "x"})).name == name
    assert results_on(tmp_path / "moved").path(spec).name == name
    assert results.path(spec.replace(rounds=3)).name != name
    assert results_on(tmp_path / "more", images=30).path(spec).name != name


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format_version": 1, "figu', "delete it"),
        ("[]", "delete it"),
        ('{"format_version": 2}', "2"),
    ],
)
def test_a_damaged_or_newer_result_is_named(tmp_path, content, message):
    (tmp_path / "result.json").write_text(content)
    with pytest.raises(FormatError, match=rf"result\.json.*{message}"):
        read_result(tmp_path / "result.json")
