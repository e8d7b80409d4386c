"""The wheel, with each direct dependency at the lowest version that pyproject.toml allows.

The bare install and each framework have an environment of their own, since the services' extras
raise the floor of grpcio. `make test-lowest` runs these: one of them downloads a second torch.
"""

import json
import os
import re
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scripts.make_cli_reference import reference

from support.detector import detector
from support.examples import rejected, rulings, run
from support.installed import CHECKOUT

pytestmark = pytest.mark.timeout(2400)

USES = Path(__file__).with_name("uses.py")
UV = sys.executable, "-m", "uv", "--no-cache"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


@contextmanager
def lowest(wheel, extra):
    """Yields a function that runs the new environment's Python. Its gigabytes go afterwards."""
    with tempfile.TemporaryDirectory(prefix="fedwarden-lowest-") as folder:
        run(*UV, "venv", "--python", sys.executable, folder)
        python = Path(folder, "bin/python")
        install = *UV, "pip", "install", "--python", python
        # Only what is named in the file counts as direct, not what a wheel requires.
        wanted = "--requirements", CHECKOUT / "pyproject.toml", *["--extra", extra] * bool(extra)
        print(run(*install, "--resolution", "lowest-direct", *wanted, timeout=1800))
        run(*install, "--no-deps", wheel)
        env = {"PYTHONPATH": str(CHECKOUT / "tests"), "FLWR_TELEMETRY_ENABLED": "0"}
        env["PYTHONDONTWRITEBYTECODE"] = ""  # uv compiles nothing, and each process imports torch.
        yield partial(run, python, env=os.environ | env | {"COLUMNS": "200", "TERM": "dumb"})


@pytest.mark.parametrize("extra", [None, "flower", "nvflare"], ids=["bare", "flower", "nvflare"])
def test_a_caller_has_a_round_reviewed(wheel, extra, tmp_path):
    with lowest(wheel, extra) as python, detector() as server:
        python(USES, extra or "bare", server.address, cwd=tmp_path)
        assert [rejected(ruling) for ruling in rulings(server.address, "default")] == [{"z"}]


def write_tables(folder):
    """One table in each format that has a library of its own, and their paths."""
    header = "age", "town", "ill"
    rows = [(40.5 + n, ("Genève", "Zürich")[n % 2], ("no", "yes")[n % 2]) for n in range(20)]
    text = "".join(",".join(map(str, row)) + "\n" for row in (header, *rows))
    for encoding in ("cp1252", "utf-16"):
        (folder / f"table-{encoding}.csv").write_text(text, encoding)
    book = openpyxl.Workbook()
    for row in (header, *rows):
        book.active.append(row)
    book.save(folder / "table.xlsx")
    pq.write_table(pa.table([*zip(*rows, strict=True)], names=header), folder / "table.parquet")
    return sorted(folder.glob("table*"))


def test_every_command_gives_its_help_tables_are_read_and_the_demo_runs(wheel, tmp_path):
    lines = [f"fedwarden {name}" for name in re.findall(r"(?m)^##+ (.+)$", reference())]
    with lowest(wheel, "all") as python:
        output = python(USES, "helps", *lines, cwd=tmp_path)
        assert [line for line in lines if f"Usage: {line} " not in output] == [], output[-8000:]
        python(USES, "tables", *write_tables(tmp_path), cwd=tmp_path)
        python("-m", "fedwarden_cli", "demo", "--rounds=1", "--out=results", cwd=tmp_path)
    summary = json.loads((tmp_path / "results/summary.json").read_text())
    assert summary["rounds"] == 1
    assert summary["defended_accuracy"] > 0.2
