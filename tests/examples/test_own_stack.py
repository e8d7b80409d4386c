"""The examples for a stack of one's own: a PyTorch loop, and Node.js with only the contracts."""

import json
import re
import runpy
import shutil

import numpy as np
import pytest

from support.detector import detector
from support.examples import EXAMPLES, accuracy, rulings, run
from support.repairs import correction_of, make_detectors_repair


def test_the_pytorch_loop_rejects_and_then_excludes_its_poisoners(capsys, monkeypatch):
    # The policy's secret key decides in which round the second poisoner is first rejected.
    monkeypatch.setattr("secrets.token_bytes", lambda size=32: bytes(size or 32))
    loop = runpy.run_path(str(EXAMPLES / "pytorch/loop.py"))
    output = capsys.readouterr().out

    assert set(re.findall(r"rejected (\S+)", output)) == set(loop["POISONERS"])
    standings = loop["guard"].standings(loop["clients"])
    assert {name for name, one in standings.items() if one != "active"} == set(loop["POISONERS"])
    assert accuracy(output) > 0.75


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The Node.js example, installed."""
    tmp_path = tmp_path_factory.mktemp("node")
    shutil.copytree(EXAMPLES.parent / "protos", tmp_path / "protos")
    ignore = shutil.ignore_patterns("node_modules")
    folder = shutil.copytree(EXAMPLES / "node", tmp_path / "examples/node", ignore=ignore)
    run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=folder)
    return folder


def mean_step(output):
    return float(re.search(r"Mean step: (\S+)", output)[1])


def test_the_node_client_gets_verdicts_and_merges_by_them(folder):
    with detector() as server:
        output = run("node", "review.js", server.address, cwd=folder)
        (ruling,) = rulings(server.address, "node")

    printed = dict(re.findall(r"^(\S+) (accepted|rejected)", output, re.MULTILINE))
    honest = {f"honest-{index}": "accepted" for index in range(1, 7)}
    assert printed == honest | {"reversed": "rejected", "broken": "rejected"}
    assert f"broken rejected {ruling.verdicts['broken'].reasons[0]}" in output
    assert mean_step(output) == pytest.approx(0.01, abs=0.0005)


def test_the_node_client_adds_the_correction(folder, monkeypatch):
    make_detectors_repair(monkeypatch)
    with detector() as server:
        output = run("node", "review.js", server.address, cwd=folder)
    correction = correction_of({"w": np.zeros(300_000, "f4")})["w"]
    assert mean_step(output) == pytest.approx(0.01 + correction.mean(), abs=0.0005)


def test_the_lock_file_names_no_registry():
    packages = json.loads((EXAMPLES / "node/package-lock.json").read_text())["packages"]
    assert len(packages) > 2
    assert not any("resolved" in package for package in packages.values())
