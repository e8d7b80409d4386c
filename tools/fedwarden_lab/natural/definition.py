"""How a natural federation is described, and the ways of dealing rows that several share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
from torch import nn

from fedwarden.tensors import Array
from fedwarden_lab.datasets import Examples, InputSpace
from fedwarden_lab.natural.files import Reader, SiteData, SiteExamples
from fedwarden_lab.tasks import Task
from fedwarden_lab.training import Recipe, Trainer

ALL_SOURCES = "all"
Rng: TypeAlias = np.random.Generator
Equipment: TypeAlias = Mapping[str, Callable[[Array], Array]]


@dataclass(frozen=True, kw_only=True)
class Definition:
    """A federation's data, sites, model and training. `NaturalSpec.deal` seeds it."""

    file: str
    reader: Reader | None = None
    """Without one, `file` names one of the lab's image data sets."""
    prepare: Callable[[SiteData, Rng], SiteData] = lambda data, rng: data
    """Turns the file's rows into the sites' rows, as the model takes them."""
    inputs: InputSpace
    sources: tuple[str, ...] = ()
    """Where each site's data comes from. Empty if the clean set always draws on all sites."""
    equipment: Equipment = field(default_factory=dict)
    """For each source that is simulated, how it changes the usual images."""

    clean_source: str = ALL_SOURCES
    clean_rows: int = 0
    clean_per_class: int = 0
    """The size of the clean set is given in one of these two ways."""

    model: Callable[[], nn.Module]
    pretrain: Callable[[nn.Module, Examples, Rng], nn.Module] = lambda model, rows, rng: model
    task: Task
    recipe: Recipe
    trainer: type[Trainer] = Trainer
    rounds: int
    per_round: int = 0
    """0 for all sites."""

    def uncovered(self, clean_source: str) -> tuple[int, ...]:
        """The sites that a clean set from that source does not cover."""
        covered = [clean_source in (source, ALL_SOURCES) for source in self.sources]
        return tuple(site for site, is_covered in enumerate(covered) if not is_covered)


def subsample(data: SiteData, rng: Rng, train: int, test: int) -> SiteData:
    parts = zip(data, (train, test), strict=True)
    return SiteData(*(part[rng.permutation(len(part))[:size]] for part, size in parts))


def deal_by_label(rows: SiteExamples, chances: Array, rng: Rng) -> SiteExamples:
    """Give each row a site. `chances` has a row for each class, and a column for each site."""
    edges = (chances / chances.sum(axis=1, keepdims=True)).cumsum(axis=1)[rows.y, :-1]
    return replace(rows, site=(rng.random((len(rows), 1)) > edges).sum(1))


def with_equipment(
    rows: SiteExamples, sources: Sequence[str], equipment: Equipment
) -> SiteExamples:
    """Each site's images as its source's equipment takes them."""
    x = rows.x.copy()
    for site, source in enumerate(sources):
        if source in equipment:
            x[rows.site == site] = equipment[source](x[rows.site == site])
    return replace(rows, x=x)
