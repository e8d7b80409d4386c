"""The speed benchmark at a tiny size. Each row checks its own result; no time is asserted."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ROWS = (
    *("lora", "secure", "transfer"),
    *("review-shapes", "reads"),
    *("review", "multi-krum", "median", "trimmed-mean", "clean-set", "agreement", "upload"),
    *("round", "large-round", "memory", "workers", "ray", "redis", "waffle", "imports"),
    "interfaces",
)


@pytest.mark.slow
@pytest.mark.redis
@pytest.mark.seaweedfs
def test_every_row_runs_and_agrees_with_its_peers():
    command = [sys.executable, "-m", "benchmarks", "--tiny"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    lines = [line.split(" | ") for line in run.stdout.splitlines() if line.startswith("| ")][1:]
    assert {line[0].removeprefix("| ") for line in lines} == set(ROWS)
    assert [line[4] for line in lines if line[0] == "| imports"] == ["0 modules of torch"] * 2
