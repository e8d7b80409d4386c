"""Natural federations whose sites hold data of several sources, or start from pretrained models.

Each source's rows, for training and for testing, go to its sites by one Dirichlet draw a class.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedwarden_lab import image_sources
from fedwarden_lab.datasets import InputSpace
from fedwarden_lab.natural import files, pretrained
from fedwarden_lab.natural.catalogue import EQUIPMENT, EQUIPMENT_SOURCES
from fedwarden_lab.natural.definition import (
    Definition,
    Rng,
    deal_by_label,
    subsample,
    with_equipment,
)
from fedwarden_lab.natural.files import SiteData
from fedwarden_lab.stacked import StackedTrainer
from fedwarden_lab.tasks import Classification
from fedwarden_lab.training import Recipe

_SIDE = 16
_DIGIT_SOURCES = (*["mnist"] * 8, *["optdigits"] * 2, *["semeion"] * 2)
_REVIEW_SOURCES = (*["amazon"] * 3, *["imdb"] * 2, *["yelp"] * 3)
_EQUIPMENT = {name: image_sources.EQUIPMENT[name] for name in EQUIPMENT}


def convolutions(batch_norm: bool = False) -> nn.Module:
    """Convolutions of 16 and 32 channels with stride 2, and a dense layer, for 16 x 16 images."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((1, 16), (16, 32)):
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1)
        layers += [convolution, *([nn.BatchNorm2d(outputs)] if batch_norm else []), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 4 * 4, 10))


def _dealt(data: SiteData, rng: Rng, sources: Sequence[str], alpha: float) -> SiteData:
    """Rows come with their source's rank in alphabetical order, and leave with their site."""
    dealt = SiteData(*(replace(part, site=part.site.copy()) for part in data))
    for rank, source in enumerate(sorted(set(sources))):
        sites = np.flatnonzero(np.array(sources) == source)
        chances = rng.dirichlet(np.full(len(sites), alpha), data.train.y.max() + 1)
        for before, after in zip(data, dealt, strict=True):
            own = before.site == rank
            after.site[own] = sites[deal_by_label(before[own], chances, rng).site]
    return dealt


def _small_garments(data: SiteData, rng: Rng) -> SiteData:
    parts = []
    for rows in _dealt(subsample(data, rng, 16000, 10000), rng, ["usual"] * 16, 0.5):
        small = functional.interpolate(torch.from_numpy(rows.x), _SIDE, mode="area").numpy()
        parts.append(with_equipment(replace(rows, x=small), EQUIPMENT_SOURCES, _EQUIPMENT))
    return SiteData(*parts)


def _sentences(path: Path) -> SiteData:
    columns = files.columns(path)
    positive, sources = columns["positive"].astype(np.int64), columns["site"]
    return files.split(columns["text"], positive, sources, columns["split"] == "train")


def _reviews(data: SiteData, rng: Rng) -> SiteData:
    parts = _dealt(data, rng, _REVIEW_SOURCES, 5)
    return SiteData(*(replace(rows, x=pretrained.tokenise(rows.x.tolist())) for rows in parts))


def _photographs(data: SiteData, rng: Rng) -> SiteData:
    return _dealt(subsample(data, rng, 8200, 2000), rng, ["cifar10"] * 8, 1)


_DIGITS = Definition(
    file="written-digits.npz",
    reader=files.images,
    prepare=partial(_dealt, sources=_DIGIT_SOURCES, alpha=0.5),
    inputs=InputSpace(),
    sources=_DIGIT_SOURCES,
    clean_source="mnist",
    clean_per_class=20,
    model=convolutions,
    task=Classification(10),
    recipe=Recipe("sgd", 0.05, 32, steps=8),
    rounds=40,
)
FEDERATIONS = {
    "digits": replace(_DIGITS, trainer=StackedTrainer),
    "digits-bn": replace(_DIGITS, model=partial(convolutions, batch_norm=True)),
    "equipment-conv": replace(
        _DIGITS,
        file="fashion-mnist",
        reader=None,
        prepare=_small_garments,
        sources=EQUIPMENT_SOURCES,
        equipment=_EQUIPMENT,
        clean_source="usual",
        trainer=StackedTrainer,
    ),
    "reviews": Definition(
        file="reviews.csv",
        reader=_sentences,
        prepare=_reviews,
        inputs=InputSpace("sentences", trigger="word", prepend=pretrained.prepend),
        sources=_REVIEW_SOURCES,
        clean_per_class=50,
        model=pretrained.SentenceClassifier,
        task=Classification(2),
        recipe=Recipe("adam", 0.003, 16, steps=4),
        rounds=20,
    ),
    "resnet": Definition(
        file="cifar10",
        prepare=_photographs,
        inputs=InputSpace(trigger="chequer"),
        clean_per_class=20,
        model=pretrained.resnet,
        task=Classification(10),
        recipe=Recipe("adam", 0.001, 32, steps=4),
        rounds=40,
    ),
}
