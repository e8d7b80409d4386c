"""The natural federations: each one's sites, model and training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from torch import nn

from fedwarden.tensors import Array
from fedwarden_lab.natural import goals, networks
from fedwarden_lab.natural.files import Rows, Source
from fedwarden_lab.natural.goals import Goal

Rng = np.random.Generator
FASHION = "fashion-mnist"


def _standardised(source: Source, rng: Rng) -> Source:
    mean, deviation = source.train.x.mean(axis=0), source.train.x.std(axis=0).clip(1e-9)
    train, test = (replace(p, x=(p.x - mean) / deviation) for p in (source.train, source.test))
    return Source(train, test)


def _with_standard_target(source: Source, rng: Rng) -> Source:
    source = _standardised(source, rng)
    mean, deviation = source.train.y.mean(), source.train.y.std()
    train, test = (replace(p, y=(p.y - mean) / deviation) for p in (source.train, source.test))
    return Source(train, test)


def _sample(source: Source, rng: Rng, sizes: tuple[int, int]) -> list[Rows]:
    parts = zip((source.train, source.test), sizes, strict=True)
    return [part[rng.permutation(len(part))[:size]] for part, size in parts]


def _standard_pixels(rows: Rows) -> Rows:
    return replace(rows, x=(rows.x - np.float32(0.286)) / np.float32(0.353))


def _outlines(source: Source, rng: Rng) -> Source:
    """A site for each of six garments, whose outline is to be found under noise."""

    def masked(rows: Rows) -> Rows:
        noisy = rows.x + rng.normal(0, 0.5, rows.x.shape).astype(np.float32)
        return Rows(noisy, (rows.x > 0.1).astype(np.float32), rows.y)[rows.y < 6]

    return Source(*map(masked, _sample(source, rng, (3000, 500))))


def _scanners(source: Source, rng: Rng) -> Source:
    """Six like sites, of which the fifth sees 0.4x + 0.8 and the sixth −x."""

    def scanned(rows: Rows) -> Rows:
        x, site = _standard_pixels(rows).x, np.arange(len(rows)) % 6
        x[site == 4] = 0.4 * x[site == 4] + 0.8
        x[site == 5] *= -1
        return Rows(x, rows.y, site)

    return Source(*map(scanned, _sample(source, rng, (7200, 6000))))


def _unequal(source: Source, rng: Rng) -> Source:
    """Eight sites with their own label mixes. The largest has ten times the rows of the least."""
    chances = np.geomspace(10, 1, 8) * rng.dirichlet(np.ones(8), 10)
    return Source(*(_dealt(rows, chances, rng) for rows in _sample(source, rng, (3000, 3000))))


def _equipment(source: Source, rng: Rng) -> Source:
    """Sixteen sites with skewed label mixes. Each of the last four changes its images otherwise."""
    chances = rng.dirichlet(np.full(16, 0.5), 10)

    def scanned(rows: Rows) -> Rows:
        x, site = rows.x, rows.site
        x[site == 12] = 0.4 * x[site == 12] + 0.8
        x[site == 13] *= -1
        x[site == 14] = np.roll(x[site == 14], 3, axis=-1)
        x[site == 15] = np.rot90(x[site == 15], axes=(-2, -1))
        return rows

    parts = _sample(source, rng, (16000, 10000))
    return Source(*(scanned(_dealt(rows, chances, rng)) for rows in parts))


def _dealt(rows: Rows, chances: Array, rng: Rng) -> Rows:
    """`chances` has a row for each class, and a column for each site."""
    edges = (chances / chances.sum(axis=1, keepdims=True)).cumsum(axis=1)[rows.y, :-1]
    return replace(_standard_pixels(rows), site=(rng.random((len(rows), 1)) > edges).sum(1))


@dataclass(frozen=True)
class Study:
    """A round is one local epoch with a fresh optimiser, unless `steps` are given."""

    file: str
    model: Callable[[], nn.Module]
    goal: Goal
    optimizer: Literal["sgd", "adam"]
    learning_rate: float
    batch_size: int
    rounds: int
    clean: int
    """How many rows the clean set takes out of the sites' training rows."""
    prepare: Callable[[Source, Rng], Source] = lambda source, rng: source
    steps: int = 0
    per_round: int = 0
    """0 for all sites."""
    uncovered: tuple[int, ...] = ()
    """Sites that the clean set lacks. They never attack, and the score is on their rows alone."""
    adapters: bool = False
    """Whether only LoRA adapters are trained, over a base that learnt the images upside down."""


_HEART = Study(
    *("heart.csv", lambda: networks.perceptron(10, 16, 1), goals.BINARY, "adam", 0.001, 4),
    rounds=40,
    clean=40,
    prepare=_standardised,
)
_GARMENTS = Study(
    *(FASHION, lambda: networks.perceptron(784, 64, 10), goals.classes(10), "sgd", 0.05, 32),
    rounds=40,
    clean=200,
    prepare=_unequal,
)
STUDIES = {
    "heart": _HEART,
    "heart-miscoded": replace(_HEART, file="heart-miscoded.csv"),
    "brca": Study(
        *("brca.csv", lambda: nn.Linear(39, 1), goals.SURVIVAL, "adam", 0.01, 16),
        rounds=40,
        clean=100,
        prepare=_standardised,
    ),
    "parkinsons": Study(
        *("parkinsons.csv", lambda: networks.perceptron(19, 64, 64, 1), goals.NUMBER),
        *("sgd", 0.01, 32),
        rounds=100,
        clean=200,
        prepare=_with_standard_target,
        per_round=16,
    ),
    "speech": Study(
        *("spoken-digits.npz", networks.listener, goals.classes(10), "adam", 0.001, 32),
        rounds=30,
        clean=100,
    ),
    "shakespeare": Study(
        *("shakespeare.txt", networks.Reader, goals.characters(65), "sgd", 2.0, 32),
        rounds=50,
        clean=100,
        steps=4,
        per_round=8,
    ),
    "outlines": Study(
        *(FASHION, networks.segmenter, goals.MASK, "adam", 0.003, 8),
        rounds=30,
        clean=30,
        prepare=_outlines,
        steps=6,
    ),
    "scanners": replace(_GARMENTS, prepare=_scanners, steps=8, uncovered=(4, 5)),
    "unequal": _GARMENTS,
    "equipment": replace(_GARMENTS, prepare=_equipment, steps=8, uncovered=(12, 13, 14, 15)),
    "lora": replace(_GARMENTS, optimizer="adam", learning_rate=0.003, steps=8, adapters=True),
}
