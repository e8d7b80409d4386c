"""The lab's pages in docs/ name everything, and their examples work as written."""

import re
import runpy
from pathlib import Path

from fedwarden_lab import datasets
from fedwarden_lab.comparison import NATURAL_METRICS
from fedwarden_lab.experiment import File, Overrides, load_experiment
from fedwarden_lab.natural.spec import FEDERATIONS, NaturalSpec
from fedwarden_lab.screening import ScreenSpec
from fedwarden_lab.spec import RunSpec
from support.lab import SMALL, small_data, watch

DOCS = Path(__file__).parents[2] / "docs"
GUIDE = (DOCS / "how-to/experiments.md").read_text(encoding="utf-8")
REFERENCE = (DOCS / "reference/lab.md").read_text(encoding="utf-8")


def example(language, path, number=0):
    path.write_text(re.findall(f"```{language}\n(.*?)```", GUIDE, re.DOTALL)[number])
    return path


def test_the_experiment_files_expand_as_described(tmp_path):
    points = load_experiment(example("toml", tmp_path / "study.toml")).points
    assert len(points) == 3 * (2 + 2) * (2 + 1)
    natural = load_experiment(example("toml", tmp_path / "natural.toml", 1)).points
    assert len(natural) == 3 * 2 * 2 * (2 + 2)


def test_the_plug_ins_load_from_the_working_folder_and_meet(tmp_path, monkeypatch):
    monkeypatch.chdir(example("python", tmp_path / "mine.py").parent)
    grid = {"attack": ["mine.py:Stretch"], "defence": ["mine.py:ShortOnly"]}
    outcome, _ = watch(load_experiment("quick", Overrides(SMALL, grid)).points[-1].spec)
    assert (outcome.caught, outcome.honest_flagged) == (1, 0)


def test_the_python_example_prints_each_round_and_the_outcome(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(datasets, "load", lambda *_: small_data())
    outcome = runpy.run_path(str(example("python", tmp_path / "one.py", 1)))["outcome"]
    assert len(capsys.readouterr().out.splitlines()) == 5 + 1
    assert outcome.caught > 0


def test_every_setting_metric_and_federation_is_documented():
    fields = (each.model_fields for each in (RunSpec, NaturalSpec, ScreenSpec, File))
    names = set().union(*fields, NATURAL_METRICS, FEDERATIONS) - {"seed"}
    assert {name for name in names if not re.search(rf"`\[*{name}\]*`", REFERENCE)} == set()
