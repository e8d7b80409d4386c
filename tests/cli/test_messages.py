"""An error names its true cause, and a data reader's warnings reach the user."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fedwarden.data import as_model_input, load_dataset
from fedwarden_cli.__main__ import main

WINDOWS = "import sys; sys.modules.update(fcntl=None, resource=None)"


def run(*arguments, first="pass"):
    code = f"{first}\nfrom fedwarden_cli.__main__ import main; main()"
    # Under a limit on the size of files, Python would cache truncated bytecode.
    return subprocess.run([sys.executable, "-Bc", code, *arguments], capture_output=True, text=True)


@pytest.fixture
def scans():
    """Two classes of 12-bit images, and one file that is none."""
    pixels = np.random.default_rng(0).integers(0, 4096, (80, 8, 10), dtype=np.uint16)
    for number, image in enumerate(pixels):
        (folder := Path("scans", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    Path("scans/a/scan.dcm").touch()
    return pixels


@pytest.mark.parametrize("arguments", [("certs", "ca"), ("export", "--help")])
def test_without_the_modules_of_unix_a_command_works_or_names_the_systems(arguments):
    result = run(*arguments, first=WINDOWS)
    assert result.returncode == 0 or "supports Linux" in result.stderr
    assert "extra" not in result.stderr


def test_split_asks_for_the_depth_keeps_it_and_tells_what_it_skips(scans):
    arguments = ("split", "scans", "--sites", "1", "--test-share", "0")
    assert "--bit-depth" in run(*arguments).stderr
    assert run(*arguments, "--bit-depth", "12").stderr == (
        "warning: scans: These are skipped, since they lack an image's suffix: 'a/scan.dcm'.\n"
    )
    parts = [as_model_input(load_dataset(path).x) for path in Path("data").glob("*.npz")]
    stored = np.rint(np.concatenate(parts) * 4095)
    np.testing.assert_array_equal(np.sort(stored, axis=None), np.sort(scans, axis=None))


def test_memory_that_runs_out_is_one_line(scans):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))"
    result = run("split", "scans", "--bit-depth", "12", "--size", "16384", "16384", first=limit)
    assert result.stderr.splitlines()[-1].startswith("error: scans: Memory ran out")


def test_a_file_that_cannot_be_written_is_named(scans):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    result = run("split", "scans", "--bit-depth", "12", "--sites", "1", first=limit)
    assert "File too large: 'data/clean.npz'" in result.stderr
    assert not list(Path("data").iterdir())


def test_check_lists_what_is_skipped_once_and_a_variable_without_effect(scans, capsys, monkeypatch):
    monkeypatch.setenv("FEDWARDEN_WORKR__EPOCHS", "2")
    Path("model.py").write_text(
        "from torch import nn\ndef build(): return nn.Sequential(nn.Flatten(), nn.Linear(80, 2))"
    )
    shared = 'model = "model.py:build"\nbit_depth = 12\n'
    Path("fedwarden.toml").write_text(
        f'[detector.federations.default]\n{shared}clean_set = "scans"\n'
        f'[worker]\n{shared}data = "scans"\n'
    )
    with pytest.raises(SystemExit, match="0"):
        main(["check", "--json"])
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert [each["part"] for each in findings if "scan.dcm" in each["message"]] == [
        "clean set",
        "site",
    ]
    assert any("FEDWARDEN_WORKR__EPOCHS names no section" in each["message"] for each in findings)
