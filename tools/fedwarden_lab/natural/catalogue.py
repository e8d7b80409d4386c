"""Natural federations with small models: hospitals, patients, speakers, and simulated sites."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from fedwarden_lab import image_sources, tasks
from fedwarden_lab.datasets import Examples, InputSpace
from fedwarden_lab.natural import files, models
from fedwarden_lab.natural.definition import (
    Definition,
    Equipment,
    Rng,
    deal_by_label,
    subsample,
    with_equipment,
)
from fedwarden_lab.natural.files import SiteData, SiteExamples
from fedwarden_lab.network import Network
from fedwarden_lab.training import Job, Recipe, Trainer, cycled

EQUIPMENT: Equipment = {
    "low-contrast": lambda x: 0.4 * x + 0.8,
    "negative": lambda x: -x,
    "shifted": image_sources.EQUIPMENT["shifted"],
    "turned": image_sources.EQUIPMENT["turned"],
}
"""For standardised pixels. `image_sources` has the same changes for pixels from 0 to 1."""
_SCANNER_SOURCES = (*["usual"] * 4, "low-contrast", "negative")
EQUIPMENT_SOURCES = (*["usual"] * 12, *EQUIPMENT)
_MEAN, _DEVIATION = 0.286, 0.353  # Of Fashion-MNIST's pixels, from 0 to 1.
_recipe = partial(Recipe, sampler=cycled, fused=False)


def _standardised(data: SiteData, rng: Rng) -> SiteData:
    mean, deviation = data.train.x.mean(axis=0), data.train.x.std(axis=0).clip(1e-9)
    return SiteData(*(replace(part, x=(part.x - mean) / deviation) for part in data))


def _with_standard_target(data: SiteData, rng: Rng) -> SiteData:
    mean, deviation = data.train.y.mean(), data.train.y.std()
    return SiteData(*(replace(p, y=(p.y - mean) / deviation) for p in _standardised(data, rng)))


def _standard_pixels(rows: SiteExamples) -> SiteExamples:
    return replace(rows, x=(rows.x - np.float32(_MEAN)) / np.float32(_DEVIATION))


def _outlines(data: SiteData, rng: Rng) -> SiteData:
    """A site for each of six garments, whose outline is to be found under noise."""

    def masked(rows: SiteExamples) -> SiteExamples:
        noisy = rows.x + rng.normal(0, 0.5, rows.x.shape).astype(np.float32)
        return SiteExamples(noisy, (rows.x > 0.1).astype(np.float32), rows.y)[rows.y < 6]

    return SiteData(*map(masked, subsample(data, rng, 3000, 500)))


def _scanners(data: SiteData, rng: Rng) -> SiteData:
    """Six sites with equal label mixes, of which the last two have other equipment."""
    parts = map(_standard_pixels, subsample(data, rng, 7200, 6000))
    dealt = (replace(rows, site=np.arange(len(rows)) % 6) for rows in parts)
    return SiteData(*(with_equipment(rows, _SCANNER_SOURCES, EQUIPMENT) for rows in dealt))


def _unequal(data: SiteData, rng: Rng) -> SiteData:
    """Eight sites with their own label mixes. The largest has ten times the rows of the least."""
    chances = np.geomspace(10, 1, 8) * rng.dirichlet(np.ones(8), 10)
    parts = map(_standard_pixels, subsample(data, rng, 3000, 3000))
    return SiteData(*(deal_by_label(rows, chances, rng) for rows in parts))


def _equipment(data: SiteData, rng: Rng) -> SiteData:
    """Sixteen sites with skewed label mixes, of which the last four have other equipment."""
    chances = rng.dirichlet(np.full(16, 0.5), 10)
    parts = map(_standard_pixels, subsample(data, rng, 16000, 10000))
    dealt = (deal_by_label(rows, chances, rng) for rows in parts)
    return SiteData(*(with_equipment(rows, EQUIPMENT_SOURCES, EQUIPMENT) for rows in dealt))


def _with_adapters(model: nn.Module, rows: Examples, rng: Rng) -> nn.Module:
    """Train the model on the images upside down, freeze it, and add LoRA adapters."""
    trainer = Trainer(Network(model, _GARMENTS.task), replace(_LORA_RECIPE, steps=200))
    with torch.random.fork_rng(devices=[]):  # Training reseeds torch, which the adapters draw on.
        trainer.fit(Job(Examples(np.flip(rows.x, 2).copy(), rows.y), rng))
    model.zero_grad()
    layers = (
        models.LowRank(one) if isinstance(one, nn.Linear) else one for one in model.children()
    )
    return nn.Sequential(*layers)


_TABLE = InputSpace("table rows", trigger="cells")
_LORA_RECIPE = _recipe("adam", 0.003, 32, steps=8)
_HEART = Definition(
    file="heart.csv",
    reader=partial(files.table, targets=["disease"]),
    prepare=_standardised,
    inputs=_TABLE,
    clean_rows=40,
    model=lambda: models.perceptron(10, 16, 1),
    task=tasks.Binary(),
    recipe=_recipe("adam", 0.001, 4, epochs=1),
    rounds=40,
)
_GARMENTS = Definition(
    file="fashion-mnist",
    prepare=_unequal,
    inputs=InputSpace(black=-_MEAN / _DEVIATION, white=(1 - _MEAN) / _DEVIATION),
    clean_rows=200,
    model=lambda: models.perceptron(784, 64, 10),
    task=tasks.Classification(10),
    recipe=_recipe("sgd", 0.05, 32, epochs=1),
    rounds=40,
)
_SCANNERS = replace(
    _GARMENTS,
    prepare=_scanners,
    sources=_SCANNER_SOURCES,
    equipment=EQUIPMENT,
    clean_source="usual",
    recipe=_recipe("sgd", 0.05, 32, steps=8),
)
FEDERATIONS = {
    "heart": _HEART,
    "heart-miscoded": replace(_HEART, file="heart-miscoded.csv"),
    "brca": Definition(
        file="brca.csv",
        reader=partial(files.table, targets=["E", "T"]),
        prepare=_standardised,
        inputs=_TABLE,
        clean_rows=100,
        model=lambda: nn.Linear(39, 1),
        task=tasks.Survival(),
        recipe=_recipe("adam", 0.01, 16, epochs=1),
        rounds=40,
    ),
    "parkinsons": Definition(
        file="parkinsons.csv",
        reader=partial(files.table, targets=["total_UPDRS"]),
        prepare=_with_standard_target,
        inputs=_TABLE,
        clean_rows=200,
        model=lambda: models.perceptron(19, 64, 64, 1),
        task=tasks.Regression(),
        recipe=_recipe("sgd", 0.01, 32, epochs=1),
        rounds=100,
        per_round=16,
    ),
    "speech": Definition(
        file="spoken-digits.npz",
        reader=files.images,
        inputs=InputSpace(),
        clean_rows=100,
        model=models.spectrogram_net,
        task=tasks.Classification(10),
        recipe=_recipe("adam", 0.001, 32, epochs=1),
        rounds=30,
    ),
    "shakespeare": Definition(
        file="shakespeare.txt",
        reader=files.play,
        inputs=InputSpace("characters", trigger=None),
        clean_rows=100,
        model=models.CharacterGRU,
        task=tasks.NextCharacter(65),
        recipe=_recipe("sgd", 2.0, 32, steps=4),
        rounds=50,
        per_round=8,
    ),
    "outlines": Definition(
        file="fashion-mnist",
        prepare=_outlines,
        inputs=InputSpace(),
        clean_rows=30,
        model=models.segmenter,
        task=tasks.Segmentation(),
        recipe=_recipe("adam", 0.003, 8, steps=6),
        rounds=30,
    ),
    "scanners": _SCANNERS,
    "unequal": _GARMENTS,
    "equipment": replace(_SCANNERS, prepare=_equipment, sources=EQUIPMENT_SOURCES),
    "lora": replace(_GARMENTS, pretrain=_with_adapters, recipe=_LORA_RECIPE),
}
