"""A table through the readers, the commands that make a project, and a study of one round."""

import csv
import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.interfaces.cases import Case, Peer
from benchmarks.interfaces.commands import Shell, prepare
from benchmarks.interfaces.servers import CONFIG, serving
from fedwarden.config.settings import load_settings
from fedwarden.data import load_dataset, load_inputs, read_schema, table_model
from fedwarden_cli.worker import run_site
from fedwarden_worker.settings import WorkerSettings

_SITES = ("north", "south")
_WORDS = np.array(["low", "normal", "high", "unknown"])


@dataclass(frozen=True)
class Table:
    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows:,} rows of {self.columns:,} columns"

    def write(self, path: Path, rows: int, seed: int) -> Path:
        """The label `y`, and measurements with gaps. Every fifth column holds words."""
        rng = np.random.default_rng(seed)
        values = rng.normal(50, 10, (self.columns, rows)).round(2)
        columns = [np.where(values[0] > 50, "yes", "no").tolist()]
        for at, column in enumerate(values):
            cells = rng.choice(_WORDS, rows) if at % 5 == 4 else column.astype(str)
            columns.append(np.where(rng.random(rows) < 0.02, "", cells).tolist())
        with path.open("w", newline="") as file:
            header = ["y", *(f"x{at}" for at in range(self.columns))]
            csv.writer(file).writerows([header, *zip(*columns, strict=True)])
        return path.resolve()


def cases(table: Table, shell: Shell) -> Iterator[Case]:
    file, rows = table.write(Path("table.csv"), table.rows, 0), table.rows
    floor = Peer("Python's `csv` reader", partial(_bare_read, file))
    schema = Path("rehearsal/data/schema.json")
    yield Case(
        "`load_dataset`", partial(load_dataset, file, label="y"), lambda d: len(d) == rows, floor
    )
    options = f"{file} --label y --sites 2"
    yield shell.case("split", options, lambda _: len([*Path("data").glob("site-*")]) == 2, floor)
    yield shell.case("init", f"rehearsal --data {options}", lambda _: schema.exists(), floor)
    sites = " ".join(map(str, schema.parent.glob("site-*")))
    yield shell.case(
        "check", f"{sites} -c rehearsal/{CONFIG} --json", lambda out: json.loads(out), floor
    )
    yield Case("`load_inputs`", partial(load_inputs, file, schema), lambda x: len(x) == rows, floor)
    parsing = Peer("`json.loads`", lambda: json.loads(schema.read_bytes()))
    yield Case(
        "`read_schema`",
        partial(read_schema, schema),
        lambda read: len(read.inputs) == table.columns,
        parsing,
    )
    yield Case(
        "`table_model`", partial(table_model, schema), lambda m: any(m.state_dict()), parsing
    )
    own = table.write(Path("own.csv"), 200, 1)
    prepare(f"init study --data {own} --label y")
    with chdir("study"):
        yield from _study(table, shell, floor)


def _study(table: Table, shell: Shell, floor: Peer) -> Iterator[Case]:
    """Two sites have half of the rows each."""
    sites, here = [], Path.cwd()
    with serving(rounds=1) as servers, ThreadPoolExecutor(len(_SITES)) as threads:
        rest = f"{' '.join(_SITES)} --address {servers.aggregator}"
        yield shell.case("invite", rest, lambda _: Path("south.invitation").exists(), floor)
        for seed, name in enumerate(_SITES, 2):
            (folder := here.with_name(name)).mkdir()
            data = table.write(folder / "rows.csv", table.rows // 2, seed)
            rest, config = f"{here / name}.invitation --data {data} --enrol-only", folder / CONFIG
            with chdir(folder):
                if sites:
                    prepare(f"join {rest}")
                else:
                    yield shell.case("join", rest, lambda out: "Joined" in out, floor)
            quick = {"compare_seconds": 0, "timeout_seconds": 60}
            sites.append(load_settings(WorkerSettings, "worker", config, **quick))
        train = partial(run_site, turn=threading.RLock())
        yield Case(
            "A study's statistics and one round",
            lambda: list(threads.map(train, sites)),
            lambda _: Path("state/aggregator/model.safetensors").exists(),
            floor,
            once=True,
        )
    yield shell.case("sent", f"-c {config}", lambda out: "Counts and sums" in out, floor)
    yield shell.case("cohorts", "", lambda out: all(name in out for name in _SITES), floor)
    yield shell.case("card", "card.html", lambda _: Path("card.html").stat().st_size, floor)
    model = "state/aggregator/model.safetensors"
    yield shell.case("scan", f"{model} --json", json.loads, floor)


def _bare_read(file: Path) -> None:
    with file.open(newline="") as text:
        for _ in csv.reader(text):
            pass
