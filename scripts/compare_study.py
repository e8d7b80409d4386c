"""Measure the figures of docs/results/study.md, with the commands that users type.

Run it as `python -m scripts.compare_study FOLDER`, where FOLDER has heart.csv,
heart-miscoded.csv and parkinsons.csv.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import torch
from benchmarks.ports import free_address
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score

from fedwarden.data import load_dataset, table_model
from fedwarden_cli.card_facts import read_facts

Rows = list[dict[str, str]]
MISCODED = "cleveland"


def start(folder: Path, *arguments: object) -> subprocess.Popen[bytes]:
    with (folder / "commands.log").open("ab") as log:
        command = [sys.executable, "-m", "fedwarden_cli", *map(str, arguments)]
        return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)


def finish(folder: Path, process: subprocess.Popen[bytes]) -> None:
    if process.wait():
        sys.exit((folder / "commands.log").read_text())


def run(folder: Path, *arguments: object) -> None:
    finish(folder, start(folder, *arguments))


def read(path: Path) -> Rows:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write(path: Path, rows: Rows) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [k for k in rows[0] if k != "site"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def rehearsal(folder: Path, table: Path) -> None:
    run(folder, "init", ".", "--data", table, "--label=disease", "--by=site")
    run(folder, "rehearse")


def study(folder: Path, table: Path) -> None:
    rows = read(table)
    sites = {name: folder.with_name(name) for name in sorted({row["site"] for row in rows})}
    (folder / "columns.csv").write_text(",".join(name for name in rows[0] if name != "site"))
    address = f"--address={free_address()}"
    run(folder, "init", ".", "--columns=columns.csv", "--label=disease", address)
    run(folder, "invite", *sites)
    server, workers = start(folder, "serve", "all"), {}
    try:
        for name, own in sites.items():
            own.mkdir()
            data = write(own / "rows.csv", [row for row in rows if row["site"] == name])
            workers[own] = start(own, "join", folder / f"{name}.invitation", "--data", data)
        for each in workers.items():
            finish(*each)
    finally:
        for process in (server, *workers.values()):
            process.terminate()
            process.wait()


def auc(folder: Path, rows: Rows) -> float:
    schema = folder / "last.schema.json"
    data = load_dataset(write(folder / "scored.csv", rows), schema=schema, split="test")
    model = table_model(schema)
    model.load_state_dict(load_file(folder / "last.safetensors"))
    return float(roc_auc_score(data.y, model(torch.from_numpy(data.x)).softmax(1)[:, 1].detach()))


def measure(train: Callable[[Path, Path], None], table: Path, seed: int) -> None:
    os.environ["FEDWARDEN_AGGREGATOR__SEED"] = str(seed)
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "coordinator")).mkdir()
        train(folder, table)
        run(folder, "export", "last.safetensors", "--no-scan")
        facts = read_facts(folder / "fedwarden.toml", None, best=False, min_cases=1)
        rows, weights = read(table.with_name("heart.csv")), facts.reviews.weights
        others = [row for row in rows if row["site"] != MISCODED]
        print(
            f"{table.name}, {train.__name__}, seed {seed}: AUC {auc(folder, rows):.4f}, "
            f"and {auc(folder, others):.4f} without {MISCODED}"
        )
        for site, count in sorted(facts.training_rows.items()):
            cohort = facts.cohorts.get(site)
            print(
                f"  {site}: {count / sum(facts.training_rows.values()):.1%} of the rows,",
                f"{weights[site] / sum(weights.values()):.1%} of the weight,",
                facts.standings[site].value,
                *(each.code for each in (cohort.findings if cohort else ())),
                flush=True,
            )


def memory(table: Path) -> None:
    """The peak, over time, of the sum of all the processes' resident memory."""
    with tempfile.TemporaryDirectory() as name:
        folder, peak = Path(name), 0
        run(folder, "init", ".", "--data", table, "--label=total_UPDRS", "--by=site")
        process = start(folder, "rehearse")
        parent = psutil.Process(process.pid)
        while process.poll() is None:
            family = (parent, *parent.children(recursive=True))
            try:
                peak = max(peak, sum(each.memory_info().rss for each in family))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.2)
        finish(folder, process)
    print(f"{table.name}, rehearsal: {peak / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="FOLDER")
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3])
    options = parser.parse_args()
    data = options.data.resolve()
    os.environ.update(OMP_NUM_THREADS="1", FEDWARDEN_REPUTATION__LISTEN="127.0.0.1:0")
    os.environ["FEDWARDEN_DETECTOR__LISTEN"] = "127.0.0.1:0"
    for table in ("heart.csv", "heart-miscoded.csv"):
        for train in (study, rehearsal):
            for seed in options.seeds:
                measure(train, data / table, seed)
    memory(data / "parkinsons.csv")


if __name__ == "__main__":
    main()
