"""The example app on a real SuperLink with eight SuperNodes, against a detector process."""

import re
import runpy
import shutil
import subprocess

import pytest

from support.examples import EXAMPLES, accuracy, example_detector, rejected, rulings, run
from support.fashion import pooled_screen
from support.steps import dead_address


@pytest.fixture(autouse=True)
def home_for_the_bookmark(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_both_apis_reject_the_poisoners_and_beat_the_undefended_run(tmp_path):
    app = EXAMPLES / "flower"
    legacy = shutil.copytree(app, tmp_path / "legacy")
    project = (app / "pyproject.toml").read_text()
    for role in ("server", "client"):
        project = project.replace(f"fashion.{role}_app:app", f"fashion.legacy:{role}")
    (legacy / "pyproject.toml").write_text(project)
    federation = runpy.run_path(app / "run.py")["federation"]

    pooled_screen().save(tmp_path / "screen.safetensors")
    # With some secret samples, a poisoner's first update keeps 1% of its weight and is no strike.
    flower = "FEDWARDEN_DETECTOR__FEDERATIONS__FLOWER"
    settings = {
        f"{flower}__SCREEN": f"{tmp_path}/screen.safetensors",
        f"{flower}__POLICY_OPTIONS__KEY": "example",
    }

    with federation(tmp_path) as env, example_detector(tmp_path, **settings) as address:

        def flwr_run(folder, options):
            config = f'detector="{address}" {options}'
            return run("flwr", "run", folder, "--stream", "--run-config", config, env=env)

        # Flower starts a process for every message, so the runs are short.
        defended = flwr_run(app, "rounds=2 screen=true")
        defended_legacy = flwr_run(legacy, "rounds=1")
        undefended = flwr_run(app, "rounds=2 defended=false")
        history = rulings(address, "flower")

    clients = dict(re.findall(r"node (\d+) is the client '(key-\w+)'", defended))
    logs = [(tmp_path / f"node-{partition}.log").read_text() for partition in (0, 1)]
    poisoners = {clients[re.search(r"Node (\d+) trains", log)[1]] for log in logs}
    assert len(history) == 3
    for ruling in history:
        assert ruling.mode == "clean_set"
        # Both APIs give a node the same name, so its reputation carries over.
        assert (set(ruling.verdicts), rejected(ruling)) == (set(clients.values()), poisoners)
    assert (len(clients), len(poisoners)) == (8, 2)
    assert all(f"rejected '{name}'" in defended for name in poisoners)
    assert "'fedwarden-rejected': 2" in defended
    print(*map(accuracy, (defended, defended_legacy, undefended)))
    assert accuracy(defended) > max(0.6, accuracy(undefended) + 0.2)
    assert accuracy(defended_legacy) > 0.6


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_run_whose_detector_is_unreachable_ends_as_failed(tmp_path):
    app = shutil.copytree(EXAMPLES / "flower", tmp_path / "app")
    server = app / "fashion/server_app.py"
    server.write_text(server.read_text().replace("=bookmark)", "=bookmark, timeout=1)"))
    federation = runpy.run_path(app / "run.py")["federation"]
    with federation(tmp_path, nodes=1) as env, dead_address() as address:
        command = ["flwr", "run", app, "--stream", "--run-config", f'detector="{address}"']
        streamed = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        listed = run("flwr", "list", "--format", "json", env=env)
    assert f"No answer within 1 s from {address}" in streamed.stdout + streamed.stderr
    assert "finished:failed" in listed
