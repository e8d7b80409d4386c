"""The rows of each natural federation, from local files. Nothing here is random."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from fedwarden.errors import InputError
from fedwarden.tensors import Array
from fedwarden_lab import datasets

ROLES = 24
CONTEXT = 24
"""How many characters precede the one to predict."""


@dataclass(frozen=True, eq=False)
class SiteExamples(datasets.Examples):
    """Examples with the number of the site that each belongs to."""

    site: Array

    def __getitem__(self, rows: Array | slice) -> "SiteExamples":
        return SiteExamples(self.x[rows], self.y[rows], self.site[rows])


class SiteData(NamedTuple):
    train: SiteExamples
    test: SiteExamples


Reader: TypeAlias = Callable[[Path], SiteData]


@lru_cache(maxsize=4)
def read(name: str, reader: Reader | None, folders: tuple[Path, ...]) -> SiteData:
    """The file `name` in a folder or its `natural`. With no reader, the image data set `name`."""
    if reader is None:
        parts = datasets.prepare(datasets.load(name, folders))
        return SiteData(*(SiteExamples(p.x, p.y, np.zeros(len(p), int)) for p in parts))
    path = datasets.find_file(name, folders)
    try:
        return reader(path)
    except (LookupError, ValueError) as error:
        raise InputError(f"{path} is not the table that the lab expects: {error!r}.") from error


@cache
def digest(name: str, reader: Reader | None, folders: tuple[Path, ...]) -> str:
    parts = read(name, reader, folders)
    return datasets.digest_of(*(array for p in parts for array in (p.x, p.y, p.site)))


def columns(path: Path) -> dict[str, Array]:
    """A CSV file's columns, as text."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = filter(None, csv.reader(file))
    return dict(zip(header, map(np.array, zip(*rows, strict=True)), strict=True))


def table(path: Path, targets: Sequence[str]) -> SiteData:
    """Every column but `site`, `split` and the targets is an input."""
    cells = columns(path)
    inputs = [name for name in cells if name not in ("site", "split", *targets)]
    x, y = (np.stack([cells[c] for c in cs], axis=1).astype(np.float32) for cs in (inputs, targets))
    return split(x, y, cells["site"], cells["split"] == "train")


def images(path: Path) -> SiteData:
    """An `.npz` of grey images as bytes."""
    with np.load(path) as file:
        x = file["x"][:, None] / np.float32(255)
        return split(x, file["y"], file["site"], file["split"] == "train")


def play(path: Path) -> SiteData:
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
    return split(rows[:, :-1], rows[:, -1], np.array(sites), np.concatenate(trains))


def split(x: Array, y: Array, sites: Array, for_training: Array) -> SiteData:
    """Sites are numbered in the order of their names."""
    rows = SiteExamples(x, y, np.unique(sites, return_inverse=True)[1])
    return SiteData(rows[for_training], rows[~for_training])
