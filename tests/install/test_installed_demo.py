"""The demo outside the checkout: whatever it reads must be in the package."""

import json
import sys

import pytest

from support.examples import run
from support.installed import install


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_package(source, git_url, tmp_path):
    installed = install(tmp_path)
    if source == "git":
        pip = sys.executable, "-m", "pip", "--python", installed.python
        run(*pip, "uninstall", "--yes", "fedwarden")
        options = "--no-deps", "--no-build-isolation", "--no-compile", "--ignore-installed"
        run(*pip, "install", *options, f"fedwarden @ {git_url}")
    origin = json.loads(next(installed.root.rglob("direct_url.json")).read_text())
    assert ("vcs_info" in origin) == (source == "git")

    command = installed.root / "bin/fedwarden", "demo", "--rounds=1", "--out=results"
    run(*command, env=installed.env, cwd=tmp_path)
    summary = json.loads((tmp_path / "results/summary.json").read_text())
    assert summary["rounds"] == 1
    assert summary["defended_accuracy"] > 0.2
