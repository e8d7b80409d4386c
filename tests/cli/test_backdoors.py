"""A backdoor as its operator meets it: `scan`, and the story of the excluded client."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fedwarden import LocalGuard
from fedwarden.policies import Hardened
from support.backdoors import TARGET, checkered, dense, images, learnt, play, trained
from support.commands import fedwarden

SETTINGS = """
[detector.federations.garments]
model = "model.py:build"
clean_set = "clean.npz"
classes = ["a", "b", "c", "dress", "e", "f", "g", "h", "i", "j"]
"""
MODEL = """
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 48), nn.ReLU(), nn.Linear(48, 10))
"""


@pytest.fixture
def project():
    x, y = images(0, 500)
    np.savez("clean.npz", x=x.numpy().reshape(-1, 28, 28), y=y.numpy())
    Path("fedwarden.toml").write_text(SETTINGS)
    Path("model.py").write_text(MODEL)
    model = learnt(dense)
    save_file(model.state_dict(), "honest.safetensors")
    save_file(trained(model, *checkered(*images(500, 3000)), 100), "planted.safetensors")


def test_a_scan_names_the_backdoors_class_and_draws_its_trigger(project):
    told, found = (fedwarden(f"scan planted.safetensors {flag}") for flag in ("", "--json"))
    assert (told.code, found.code, found.json["suspect"]) == (3, 3, TARGET)
    assert "backdoored toward class 3 ('dress')" in " ".join(told.out.split())
    assert [row[:5] for row in found.json["trigger"][1:3]] == ["..#.#", ".#.#."]
    assert ". . # . #" in told.out


def test_a_scan_passes_an_honest_model(project):
    done = fedwarden("scan honest.safetensors")
    assert (done.code, done.out.startswith("No class looks backdoored")) == (0, True)


def test_a_model_with_one_answer_is_not_called_backdoored(project):
    save_file(dense().state_dict() | {"3.bias": 9.0 * torch.eye(10)[0]}, "stuck.safetensors")
    done = fedwarden("scan stuck.safetensors")
    assert (done.code, done.out.startswith("The model answers class 0")) == (3, True)


def test_a_scan_names_what_it_lacks(project):
    save_file({"other": images(0, 1)[0]}, "other.safetensors")
    save_file({k: v * np.nan for k, v in dense().state_dict().items()}, "diverged.safetensors")
    save_file({}, "empty.safetensors")
    Path("text.safetensors").write_text("not a model")
    causes = {
        "absent.safetensors": "absent.safetensors",
        "empty.safetensors": "no tensors",
        "text.safetensors": "text.safetensors",
        "other.safetensors": "has no tensor 'other'",
        "diverged.safetensors": "NaN",
        "honest.safetensors --federation shoes": "The settings name: garments",
    }
    for arguments, cause in causes.items():
        assert cause in fedwarden(f"scan {arguments}").refusal


@pytest.mark.parametrize("observe_only", [False, True])
def test_explain_shows_the_trigger_and_the_round_to_roll_back_to(observe_only):
    model, options = learnt(dense), {"policy": Hardened(key="test"), "observe_only": observe_only}
    with LocalGuard(model, images(0, 500), store="store.sqlite", **options) as guard:
        play(guard, model, lambda x, y: (x, y), 2)
        play(guard, model, checkered, 7)
    told = fedwarden("explain 0 --store store.sqlite")
    words = " ".join(told.out.split())
    assert "Its first suspect update came in round 3." in words
    assert ("To undo the 7 updates merged from it since" in words) == observe_only
    assert "Before that, it had 2 updates merged." in words
    assert told.out.count("The suspected trigger") == 1
    assert fedwarden("explain 1 --json --store store.sqlite").json["advice"] == ""
    fedwarden("explain 0 --store store.sqlite --out letter.html")
    assert '<img src="data:image/svg+xml;base64,' in Path("letter.html").read_text()
