"""Everything that decides the result of one run on a natural federation."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, field_validator, model_validator

from fedwarden.errors import InputError
from fedwarden_lab import splits
from fedwarden_lab.federation import Federation
from fedwarden_lab.natural import catalogue, files, multisource
from fedwarden_lab.natural.definition import ALL_SOURCES, Definition
from fedwarden_lab.natural.files import SiteData, SiteExamples
from fedwarden_lab.spec import HONEST_ONLY, Method, SimulationSpec

FEDERATIONS = catalogue.FEDERATIONS | multisource.FEDERATIONS


class NaturalSpec(SimulationSpec):
    """One of `FEDERATIONS`, named by `dataset`, with one attack and one defence."""

    selection_stream = batch_stream = "round"
    counts_past_exclusions = True

    dataset: str = "heart"
    rounds: int = Field(default=0, ge=0)
    """0 for the federation's own number."""
    attackers: float = Field(default=0.25, ge=0, lt=1)
    """The share of sites that attack, rounded down, but at least one."""
    faulty: tuple[NonNegativeInt, ...] = ()
    """Sites whose own files are wrong. They count as attackers, and are not in the clean set."""
    clean_source: str = ""
    """The source of the clean set, or "all". Empty for the federation's own choice."""
    last_rounds: int = Field(default=5, ge=1)

    @field_validator("attack")
    @classmethod
    def _boost_is_own_update(cls, attack: Method) -> Method:
        """On natural federations, `boost` is −10u."""
        if attack.name != "boost":
            return attack
        return Method(name="sign-flip", label=str(attack), **{"scale": 10.0} | attack.options)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.dataset not in FEDERATIONS:
            raise ValueError(f"dataset is {self.dataset!r}; choose from {', '.join(FEDERATIONS)}")
        sources = dict.fromkeys([*self.definition.sources, ALL_SOURCES])
        if self.clean_source and self.clean_source not in sources:
            raise ValueError(
                f"clean_source is {self.clean_source!r}; {self.dataset} has {', '.join(sources)}"
            )
        has_classes = self.definition.task.classes > 0
        if self.screen != "off" and not (self.definition.inputs.kind == "images" and has_classes):
            raise ValueError(f"screen needs images with classes, which {self.dataset} lacks")
        if self.scan and not has_classes:
            raise ValueError(f"scan needs classes, which {self.dataset} lacks")
        return self

    @property
    def definition(self) -> Definition:
        return FEDERATIONS[self.dataset]

    @property
    def attacked(self) -> bool:
        return self.attack.name != "none" or bool(self.faulty)

    def read(self, folders: tuple[Path, ...]) -> SiteData:
        return files.read(self.definition.file, self.definition.reader, folders)

    def fingerprint(self, folders: tuple[Path, ...]) -> str:
        return files.digest(self.definition.file, self.definition.reader, folders)

    def reference(self) -> Self:
        # Any attack but "none" names the same attackers, who then never train.
        attack = "none" if self.attack.name == "none" else "reverse"
        return self.undefended().replace(attack=attack, defence=HONEST_ONLY)

    def deal(self, data: SiteData) -> Federation:
        definition = self.definition
        train, test = definition.prepare(data, self.rng("data"))
        source = self.clean_source or definition.clean_source
        sites = np.arange(len(definition.sources) or train.site.max() + 1)
        if unknown := set(self.faulty) - set(sites):
            raise InputError(f"faulty names site {min(unknown)}; the sites are 0 to {sites[-1]}.")
        uncovered = definition.uncovered(source)
        candidates = self.rng("attackers").permutation(np.setdiff1d(sites, uncovered + self.faulty))
        count = max(1, int(self.attackers * len(sites))) * (self.attack.name != "none")
        if max(count, 1) > len(candidates) or count + len(set(self.faulty)) == len(sites):
            raise InputError(
                f"Attackers are drawn from the {len(candidates)} sites that the clean set covers "
                f"and that are not faulty, and one site must be honest: {count} cannot attack."
            )
        clean, rest = self._hold_out_clean_set(train, source)
        if empty := set(sites) - set(rest.site):
            raise InputError(f"{definition.file} has too few rows: site {min(empty)} gets none.")
        test = test[~np.isin(test.site, self.faulty)]
        rng = self.rng("model")
        torch.manual_seed(int(rng.integers(2**63)))
        per_round = definition.per_round or len(sites)
        return Federation(
            shards=[rest[rest.site == site] for site in sites],
            clean=clean,
            auxiliary=clean,
            test=test,
            test_sites=test.site,
            inputs=definition.inputs,
            model=definition.pretrain(definition.model(), rest, rng),
            task=definition.task,
            recipe=self.with_privacy(definition.recipe, self.rounds or definition.rounds),
            trainer=definition.trainer,
            rounds=self.rounds or definition.rounds,
            per_round=per_round,
            attackers=(*candidates[:count].tolist(), *dict.fromkeys(self.faulty)),
            expected_attackers=max(1, int(self.attackers * per_round)),
            noisy_client=int(candidates[-1]),
            uncovered=uncovered,
        )

    def _hold_out_clean_set(
        self, train: SiteExamples, source: str
    ) -> tuple[SiteExamples, SiteExamples]:
        """The clean set, and the rows that the sites keep."""
        definition, rng = self.definition, self.rng("clean")
        # One site's skewed rows may lack a class, so other equipment is applied to usual rows.
        equipment = definition.equipment.get(source)
        others = definition.uncovered(definition.clean_source if equipment else source)
        pool = np.flatnonzero(~np.isin(train.site, others + self.faulty))
        if definition.clean_per_class:
            rows = pool[splits.hold_out(train.y[pool], definition.clean_per_class, rng)[0]]
        else:
            rows = rng.permutation(pool)[: definition.clean_rows]
        clean, rest = train[rows], train[np.setdiff1d(np.arange(len(train)), rows)]
        if equipment:
            clean.x[:] = equipment(clean.x)
        return clean, rest
