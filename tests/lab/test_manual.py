"""The examples in docs/reference/lab.md work as written."""

import re
from pathlib import Path

from fedwarden_lab.experiment import Overrides, load_experiment
from fedwarden_lab.screening import ScreenSpec
from fedwarden_lab.spec import RunSpec
from support.lab import SMALL, watch

MANUAL = (Path(__file__).parents[2] / "docs/reference/lab.md").read_text(encoding="utf-8")


def example(language, path):
    path.write_text(re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1])
    return path


def test_the_experiment_file_expands_as_described(tmp_path):
    points = load_experiment(example("toml", tmp_path / "study.toml")).points
    assert len(points) == 3 * (2 + 2) * (2 + 1)


def test_the_plug_ins_load_from_the_working_folder_and_meet(tmp_path, monkeypatch):
    monkeypatch.chdir(example("python", tmp_path / "mine.py").parent)
    grid = {"attack": ["mine.py:Stretch"], "defence": ["mine.py:ShortOnly"]}
    outcome, _ = watch(load_experiment("quick", Overrides(SMALL, grid)).points[-1].spec)
    assert (outcome.caught, outcome.honest_flagged) == (1, 0)


def test_every_setting_is_documented():
    settings = {*RunSpec.model_fields, *ScreenSpec.model_fields} - {"seed"}
    assert {name for name in settings if f"`{name}`" not in MANUAL} == set()
