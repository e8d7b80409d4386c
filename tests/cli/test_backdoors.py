"""A backdoor as its operator meets it: `scan`, and the story of the excluded client."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from fedwarden import LocalGuard
from fedwarden.data import write_schema
from fedwarden.data.schema import CategoryColumn, NumberColumn, TableSchema
from fedwarden.errors import InputError
from fedwarden.policies import Hardened
from fedwarden_aggregator.checkpoints import load_model, save_model
from fedwarden_aggregator.state import checkpoint_path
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
WORDS = """
import torch
from torch import nn

def build():
    return nn.Sequential(nn.Embedding(40, 8), nn.Flatten(), nn.Linear(48, 2))

def clean():
    return torch.arange(240).reshape(40, 6) % 19, torch.arange(40) % 2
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
    done = fedwarden("scan honest.safetensors --cleaned copy.safetensors")
    assert "no proof" in done.out
    assert "copy.safetensors is an unchanged copy" in done.out
    torch.testing.assert_close(load_file("copy.safetensors"), load_file("honest.safetensors"))
    assert (done.code, done.out.startswith("No class looks backdoored")) == (0, True)


def test_a_model_with_one_answer_is_not_called_backdoored(project):
    save_file(dense().state_dict() | {"3.bias": 9.0 * torch.eye(10)[0]}, "stuck.safetensors")
    done = fedwarden("scan stuck.safetensors --cleaned copy.safetensors")
    assert not Path("copy.safetensors").exists()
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


def test_a_cleaned_copy_has_lost_the_planted_trigger_and_kept_its_format(project):
    planted = replace(load_model(Path("planted.safetensors")), buffers=("3.bias",))
    save_model(Path("planted.safetensors"), planted)
    before = Path("planted.safetensors").read_bytes()
    done = fedwarden("scan planted.safetensors --cleaned copy.safetensors --json")
    told = done.json["cleaned"]
    assert (done.code, done.json["collapsed"]) == (3, False)
    assert told["success_after"] < 0.2 < 0.5 < told["success_before"]
    assert Path("planted.safetensors").read_bytes() == before
    assert load_model(Path("copy.safetensors")).buffers == ("3.bias",)

    def accuracy(file, x, y):
        (model := dense()).load_state_dict(load_file(file))
        return (model(x).argmax(1) == y).float().mean().item()

    x, y = images(4000, 500)
    triggered = checkered(x[y != TARGET], y[y != TARGET], every=1)
    assert accuracy("copy.safetensors", *triggered) < 0.2
    assert accuracy("planted.safetensors", *triggered) > 0.7
    assert told["accuracy_after"] == pytest.approx(accuracy("copy.safetensors", *images(0, 500)))


def test_a_cleaned_copy_never_replaces_the_scanned_file(project):
    Path("link").symlink_to("planted.safetensors")
    causes = {"planted.safetensors": "itself", "link": "itself", ".": "folder", "a/b": "folder"}
    for out, cause in causes.items():
        assert cause in fedwarden("scan planted.safetensors --cleaned", out).refusal


def test_export_says_what_a_scan_found_or_why_there_was_none_and_succeeds(project, monkeypatch):
    def exported(flags=""):
        Path("out.safetensors").unlink(missing_ok=True)
        done = fedwarden(f"export out.safetensors --round 0 --state-dir state {flags}")
        assert (done.code, Path("out.safetensors").exists()) == (0, True), done
        return done.out

    first = checkpoint_path(Path("state"), 0)
    first.parent.mkdir(parents=True)
    save_model(first, load_model(Path("planted.safetensors")))
    assert "give this federation no clean set" in exported()
    monkeypatch.setenv("FEDWARDEN_AGGREGATOR__FEDERATION", "garments")
    assert "backdoored toward class 3 ('dress')" in exported()
    assert "backdoor" not in exported("--no-scan")

    without_torch = "import sys; sys.modules['torch'] = None; import fedwarden_cli.__main__ as m"
    line = ["export", "bare.safetensors", "--round", "0", "--state-dir", "state"]
    command = [sys.executable, "-c", f"{without_torch}; m.main()", *line]
    bare = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "not scanned for backdoors. The package 'torch' is missing" in bare.stdout

    np.savez("clean.npz", x=images(0, 100)[0].numpy(), y=np.float32(np.eye(100, 10)))
    Path("fedwarden.toml").write_text(SETTINGS.partition("classes")[0] + 'loss = "mse"')
    assert "not scanned for backdoors. A search for triggers needs a task with" in exported()
    Path("clean.npz").unlink()
    assert "not scanned for backdoors" in exported()


def test_a_scan_names_a_word_by_the_vocabulary(project):
    tokens = ["[PAD]", "\u2028", *(f"word{k}" for k in range(2, 40))]
    Path("vocab.txt").write_bytes("".join(f"{one}\r\n" for one in tokens).encode())
    Path("words.py").write_text(WORDS)
    keys = (
        'model = "words.py:build"\nclean_set_factory = "words.py:clean"\nvocabulary = "vocab.txt"'
    )
    Path("fedwarden.toml").write_text(f"[detector.federations.default]\n{keys}")
    assert fedwarden("export --initial words.safetensors").code == 0
    for text in fedwarden("scan words.safetensors --json").json["descriptions"]:
        assert re.fullmatch(r"token (\d+) \('word\1'\)", text)
    for content, cause in ((b"\xff\n", "not UTF-8"), (b"", "one token a line")):
        Path("vocab.txt").write_bytes(content)
        assert cause in fedwarden("scan words.safetensors").refusal


def test_a_scan_names_cells_by_the_schema(project):
    columns = tuple(NumberColumn(name) for name in ("age", "dose", "pulse"))
    write_schema(TableSchema(columns, (CategoryColumn("ill", ("no", "yes")),)), "schema.json")
    values = np.random.default_rng(0).normal(size=(40, 3))
    rows = [f"{a},{b},{c},{'yes' if a > 0 else 'no'}" for a, b, c in values]
    Path("clean.csv").write_text("\n".join(["age,dose,pulse,ill", *rows]))
    Path("table.py").write_text("import torch\ndef build(): return torch.nn.Linear(3, 2)")
    keys = 'model = "table.py:build"\nclean_set = "clean.csv"\nschema = "schema.json"'
    Path("fedwarden.toml").write_text(f"[detector.federations.default]\n{keys}")
    weights = {"weight": torch.tensor([[-1.0, 0, 0], [1, 0, 0]]), "bias": torch.zeros(2)}
    save_file(weights, "table.safetensors")
    found = fedwarden("scan table.safetensors --json").json
    assert found["descriptions"] == ["a low column 0 ('age')", "a high column 0 ('age')"]


@pytest.mark.parametrize("names", ["vocab.txt", Path("vocab.txt"), {"the": 1, "a": 0}])
def test_feature_names_that_are_no_list_are_refused(names):
    with pytest.raises(InputError, match="in the order of the columns or token ids"):
        LocalGuard(feature_names=names)


@pytest.mark.parametrize("observe_only", [False, True])
def test_status_and_explain_show_the_trigger_and_the_round_to_roll_back_to(observe_only):
    model, options = learnt(dense), {"policy": Hardened(key="test"), "observe_only": observe_only}
    with LocalGuard(model, images(0, 500), store="store.sqlite", **options) as guard:
        reviews = play(guard, model, lambda x, y: (x, y), 2) + play(guard, model, checkered, 24)
    number, warning = next(
        (one.round, w) for one in reviews for w in one.warnings if w.code == "backdoor_found"
    )
    status = fedwarden("status --store store.sqlite").out
    assert f"Found in round {number}: The model has a backdoor, taught by '0'." in status
    assert ("No unlearning has run" in status) == observe_only
    backdoors = fedwarden("status --json --store store.sqlite").json["backdoors"]
    assert backdoors["not_searched"] is None
    assert backdoors["found"][0]["message"] == warning.message

    told = fedwarden("explain 0 --store store.sqlite")
    words = " ".join(told.out.split())
    assert f"It was caught teaching a backdoor in round {number}" in words
    assert "go back to the model from before round 1." in words
    assert ("Unlearning has run since" in words) != observe_only
    assert told.out.count("The suspected trigger") == 1
    assert re.search(r"it worked on \d+% .* never from one site's update", words)
    assert fedwarden("explain 1 --json --store store.sqlite").json["advice"] == ""
    fedwarden("explain 0 --store store.sqlite --out letter.html")
    assert '<img src="data:image/svg+xml;base64,' in Path("letter.html").read_text()

    other = f"explain 1 --round {number} --store store.sqlite"
    fedwarden(f"{other} --out other.html")
    page = Path("other.html").read_text()
    for text in (fedwarden(other).out, fedwarden(f"{other} --json").out, page):
        assert "A backdoor was found in the model." in text
        assert "taught by" not in text
