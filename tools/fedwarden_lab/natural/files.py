"""The rows of each natural federation, from local files. Nothing here is random."""

import csv
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from fedwarden.errors import InputError
from fedwarden.tensors import Array
from fedwarden_lab import datasets

ROLES = 24
CONTEXT = 24
"""How many characters precede the one to predict."""
_TARGETS = {
    "heart.csv": ["disease"],
    "heart-miscoded.csv": ["disease"],
    "brca.csv": ["E", "T"],
    "parkinsons.csv": ["total_UPDRS"],
}


@dataclass(frozen=True, eq=False)
class Rows:
    """Inputs, targets, and the number of the site that each belongs to."""

    x: Array
    y: Array
    site: Array

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Array | slice) -> "Rows":
        return Rows(self.x[rows], self.y[rows], self.site[rows])


@dataclass(frozen=True, eq=False)
class Source:
    """A federation's rows for training and for testing."""

    train: Rows
    test: Rows


@lru_cache(maxsize=4)
def read(name: str, folders: tuple[Path, ...]) -> Source:
    """The file `name` in one of the folders or its `natural`, or else the lab's data set."""
    if "." not in name:
        train, test = datasets.prepare(datasets.load(name, folders))
        return Source(*(Rows(part.x, part.y, np.zeros(len(part), int)) for part in (train, test)))
    places = [place / name for folder in folders for place in (folder, folder / "natural")]
    if not (path := next((place for place in places if place.is_file()), None)):
        raise InputError(f"No data folder holds {name}: give the one that does with --data.")
    try:
        return {".csv": _table, ".npz": _spectrograms, ".txt": _play}[path.suffix](path)
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} is not the table that the lab expects: {error!r}.") from error


@cache
def digest(name: str, folders: tuple[Path, ...]) -> str:
    data = read(name, folders)
    return datasets.digest_of(data.train.x, data.train.y, data.test.x, data.test.y)


def _table(path: Path) -> Source:
    with path.open(encoding="utf-8-sig", newline="") as file:
        records = list(csv.DictReader(file))
    targets = _TARGETS[path.name]
    inputs = [name for name in records[0] if name not in ("site", "split", *targets)]
    x, y = (np.array([[r[c] for c in cs] for r in records], np.float32) for cs in (inputs, targets))
    sites, splits = (np.array([r[column] for r in records]) for column in ("site", "split"))
    return _split(x, y, sites, splits == "train")


def _spectrograms(path: Path) -> Source:
    with np.load(path) as file:
        x = file["x"][:, None] / np.float32(255)
        return _split(x, file["y"], file["site"], file["split"] == "train")


def _play(path: Path) -> Source:
    """The longest roles, cut into windows. The last fifth of each role is for testing."""
    text = path.read_text(encoding="utf-8-sig")
    codes = {character: code for code, character in enumerate(sorted(set(text)))}
    roles: dict[str, str] = defaultdict(str)
    for role, speech in re.findall(r"^(.+):\n((?:.+\n)+)", text, re.MULTILINE):
        roles[role] += speech
    windows, sites, trains = [], [], []
    for role in sorted(roles, key=lambda role: -len(roles[role]))[:ROLES]:
        count = len(roles[role]) // (CONTEXT + 1)
        spoken = [codes[character] for character in roles[role][: count * (CONTEXT + 1)]]
        windows.append(np.reshape(spoken, (count, -1)))
        sites += [role] * count
        trains.append(np.arange(count) < 0.8 * count)
    rows = np.concatenate(windows)
    return _split(rows[:, :-1], rows[:, -1], np.array(sites), np.concatenate(trains))


def _split(x: Array, y: Array, sites: Array, for_training: Array) -> Source:
    rows = Rows(x, y, np.unique(sites, return_inverse=True)[1])
    return Source(rows[for_training], rows[~for_training])
