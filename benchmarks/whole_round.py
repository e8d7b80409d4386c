"""A round through real sockets, beside the same on Flower's SuperLink and SuperNodes.

Each site is a process. The first round is not timed, since it waits for them to start.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks import models
from benchmarks.measuring import Line, Scale, require
from benchmarks.services import PYTHONPATH, ROOT, Services
from fedwarden.tensors import Arrays

_TOLERANCE = 1e-6


def whole_round(scale: Scale) -> Iterator[Line]:
    base, rounds = models.weights(scale.model), 2
    with patch.dict(os.environ, PYTHONPATH=PYTHONPATH):
        (ends, model), (their_ends, theirs) = (
            side(base, scale.nodes, rounds) for side in (_ours, _flowers)
        )
    gap = max(np.abs(model[name] - theirs[name]).max() for name in base)
    hint = "On a busy machine Flower drops the nodes that start too slowly: try fewer --sites."
    require(gap <= _TOLERANCE, f"Our model differs from Flower's by {gap:.3g}. {hint}")
    seconds, beside = np.diff(ends).mean(), np.diff(their_ends).mean()
    cells = f"{seconds:.3g} s", f"Flower's server and nodes, {beside:.3g} s"
    yield Line(f"A round of {scale.nodes} sites", *cells, seconds / beside, "×", at_most=1)


def _ours(base: Arrays, nodes: int, rounds: int) -> tuple[list[float], Arrays]:
    with Services(base, nodes, rounds=rounds) as services:
        for number in range(nodes):
            command = [sys.executable, "-m", "benchmarks.sites", services.address, str(number)]
            services.callback(services.enter_context(subprocess.Popen(command)).kill)
        ends = []
        for number in range(1, rounds + 1):
            services.wait_for(lambda status, done=number: status.finished_rounds >= done, 0.05)
            ends.append(time.monotonic())
        history = services.wait_for(lambda status: status.phase == "finished").history
        require(all(one.accepted == nodes for one in history), "An update was not merged.")
        return ends, services.join(0).model("")


def _flowers(base: Arrays, nodes: int, rounds: int) -> tuple[list[float], Arrays]:
    federation = runpy.run_path(str(ROOT / "examples/flower/run.py"))["federation"]
    with tempfile.TemporaryDirectory() as name, federation(folder := Path(name), nodes) as env:
        np.savez(folder / "initial.npz", **base)
        config = f"folder={json.dumps(name)} nodes={nodes} rounds={rounds}"
        app = ROOT / "benchmarks/flower_app"
        command = ["flwr", "run", app, "--stream", "--run-config", config]
        run = subprocess.run(command, env=env, capture_output=True, text=True)
        require((folder / "ends.json").exists(), f"Flower failed: {run.stdout}{run.stderr}")
        return json.loads((folder / "ends.json").read_text()), dict(np.load(folder / "final.npz"))
