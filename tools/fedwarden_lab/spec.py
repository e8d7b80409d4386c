"""Everything that decides the result of one simulated run."""

import dataclasses
import math
import zlib
from abc import abstractmethod
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from fedwarden.config.settings import Reference, Section
from fedwarden.errors import InputError
from fedwarden.wire.differences import Transfer
from fedwarden_lab import datasets, splits
from fedwarden_lab.federation import Federation
from fedwarden_lab.models import MODELS
from fedwarden_lab.options import find
from fedwarden_lab.stacked import StackedPerceptron, StackedTrainer
from fedwarden_lab.tasks import Classification
from fedwarden_lab.training import Recipe, Trainer

HONEST_ONLY = "honest-only"
"""The reference that samples among the honest clients alone. No real defence could."""


class Method(Section):
    """An attack or a defence: a built-in name or an import path, and options as further keys."""

    model_config = ConfigDict(extra="allow")

    name: Reference
    label: str = Field(default="", exclude=True)
    """What tables call it. It has no effect on a run."""

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value}" for key, value in self.options.items())
        return self.label or (f"{self.name} ({options})" if options else self.name)


Named = Annotated[
    Method, BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)
]
"""A `Method`, which may be given as its bare name."""


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("a kernel size must be odd")
    return size


KernelSize = Annotated[int, Field(ge=1), AfterValidator(_odd)]


class Spec(Section):
    """The settings of one run of any kind. Equal settings on equal data give equal results."""

    seed: int = Field(default=1, ge=0)
    dataset: str = "fashion-mnist"

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some settings changed."""
        return self.model_validate(dict(self) | changes)

    def read(self, folders: tuple[Path, ...]) -> Any:
        """The run's data, from the folders."""
        return datasets.load(self.dataset, folders)

    def fingerprint(self, folders: tuple[Path, ...]) -> str:
        """A hash of the run's data."""
        return datasets.digest(self.dataset, folders)

    def rng(self, purpose: str, *keys: int) -> np.random.Generator:
        """The stream for one purpose. What is drawn from it never shifts another stream."""
        path = (zlib.crc32(purpose.encode()), *keys)
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=path))


class SimulationSpec(Spec):
    """One attack and one defence, on the federation that a subclass deals."""

    selection_stream: ClassVar[str] = "selection"
    batch_stream: ClassVar[str] = "batches"
    """The random streams of a round's order of clients, and of each client's training."""
    counts_past_exclusions: ClassVar[bool] = False
    """Whether the figure `honest_excluded` counts a client that was out and came back."""

    attack: Named = Method(name="none")
    defence: Named = Method(name="none")
    use_clean_set: bool = True
    """Whether the defence gets the model and the clean set."""
    wrong_clean_labels: float = Field(default=0.0, ge=0, le=1)
    """The share of the defence's clean set whose targets are swapped with each other."""
    screen: Literal["off", "pooled", "wst", "ft"] = "off"
    vouched: bool = False
    """Whether an operator vouches for the sites that the clean set does not cover."""

    warm_rounds: int = Field(default=0, ge=0)
    """Rounds of honest FedAvg before the run, so that it starts from a converged model."""
    late_round: int = Field(default=0, ge=0)
    """Above 0, one honest client joins only in this round: the last uncovered one, or any."""
    privacy_noise: float = Field(default=0.0, ge=0)
    """Above 0, every client trains by DP-SGD with this noise multiplier."""
    privacy_epsilon: float = Field(default=0.0, ge=0)
    """Above 0, by DP-SGD with the noise that spends this ε over all rounds, at δ = 10⁻⁵."""
    noisy_site: float = Field(default=0.0, ge=0)
    """Above 0, one honest client adds Gaussian noise of this many times its update's norm."""

    transfer: Literal["whole"] | Transfer = "whole"
    """As the aggregator's setting: models travel as rounded differences, both ways."""

    scan: bool = False
    """Whether to scan the last model for a backdoor, as `fedwarden scan` does."""
    last_rounds: int = Field(default=10, ge=1)
    """Scores are means over this many final rounds, on the whole test set."""
    curve_every: int = Field(default=10, ge=1)
    """Rounds between points of the learning curve, which uses at most 1,000 test samples."""

    @model_validator(mode="after")
    def _one_kind_of_privacy(self) -> Self:
        if self.privacy_noise and self.privacy_epsilon:
            raise ValueError("the noise follows from privacy_epsilon, so leave privacy_noise out")
        return self

    def with_privacy(self, recipe: Recipe, rounds: int) -> Recipe:
        """The recipe with this run's differential privacy, if it has any."""
        return dataclasses.replace(
            recipe,
            privacy_noise=self.privacy_noise,
            privacy_epsilon=self.privacy_epsilon,
            privacy_rounds=self.warm_rounds + rounds,
        )

    @abstractmethod
    def deal(self, data: Any) -> Federation:
        """This seed's federation, from what `read` returns."""

    @property
    @abstractmethod
    def attacked(self) -> bool:
        """Whether any client counts as an attacker."""

    @abstractmethod
    def reference(self) -> Self:
        """FedAvg over this run's honest clients alone. It is the same for every attack."""

    def undefended(self) -> Self:
        """Plain FedAvg under this run's attack."""
        unused = {"use_clean_set": True, "wrong_clean_labels": 0, "screen": "off", "vouched": False}
        return self.replace(defence="none", **unused)


class RunSpec(SimulationSpec):
    """A federation made by dealing one set of labelled images to clients at random."""

    classes: tuple[Annotated[int, Field(ge=0)], ...] = ()
    """Keep only these labels, renumbered in this order. Empty keeps all."""
    standardise: bool = True
    """Models see pixels at the clean set's mean 0 and deviation 1, rather than from 0 to 1."""
    model: Reference = "mlp"
    clients: int = Field(default=32, ge=1)
    per_round: int = Field(default=16, ge=1)
    rounds: int = Field(default=100, ge=1)
    split: Literal["dirichlet", "iid"] = "dirichlet"
    alpha: float = Field(default=0.5, gt=0)
    """The concentration of the Dirichlet split."""

    local_steps: int = Field(default=8, ge=1)
    local_epochs: int = Field(default=0, ge=0)
    """Above 0, whole passes over a client's shard replace `local_steps`."""
    batch_size: int = Field(default=32, ge=1)
    optimizer: Literal["sgd", "adam"] = "sgd"
    learning_rate: float = Field(default=0.05, gt=0)
    rotation: float = Field(default=0.0, ge=0, le=180)
    """Clients turn each training image by a random angle of up to this many degrees."""

    attackers: float = Field(default=0.125, ge=0, lt=1)
    """The share of clients that attack. It also sets the f that rules expect in a round."""
    clean_per_class: int = Field(default=50, ge=1)
    """The size of the server's clean set, which no client holds."""
    auxiliary_per_class: int = Field(default=0, ge=0)
    """Further images held out from clients. The screen is fitted on these and the clean set."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.per_round > self.clients:
            raise ValueError(f"per_round is {self.per_round}, above the {self.clients} clients")
        if len(self.classes) == 1 or len(set(self.classes)) < len(self.classes):
            raise ValueError("classes must be two or more different labels")
        if self.attacker_count == self.clients:
            raise ValueError(f"attackers is {self.attackers}, which leaves no honest client")
        return self

    @property
    def attacker_count(self) -> int:
        """How many clients attack, or are left out by the honest-only reference."""
        if self.attack.name == "none" and self.defence.name != HONEST_ONLY:
            return 0
        return math.floor(self.attackers * self.clients + 0.5)

    @property
    def attacked(self) -> bool:
        return self.attacker_count > 0

    def reference(self) -> Self:
        attackers = self.attackers if self.attacked else 0.0
        return self.undefended().replace(attackers=attackers, attack="none", defence=HONEST_ONLY)

    def deal(self, data: datasets.Data) -> Federation:
        train, test = datasets.prepare(data, self.classes)
        _, channels, height, width = test.x.shape
        if height != width:
            raise InputError(f"The lab's models take square images; these are {height} x {width}.")
        clean, rest = splits.hold_out(train.y, self.clean_per_class, self.rng("clean"))
        extra, kept = splits.hold_out(
            train.y[rest], self.auxiliary_per_class, self.rng("auxiliary")
        )
        pool, rng = rest[kept], self.rng("split")
        if self.split == "iid":
            shards = splits.iid(train.y[pool], self.clients, rng)
        else:
            shards = splits.dirichlet(train.y[pool], self.clients, self.alpha, rng)
        candidates = self.rng("attackers").permutation(self.clients).tolist()
        classes, builder = (
            len(self.classes or data.train.classes),
            find(self.model, MODELS, "model"),
        )
        recipe = Recipe(
            self.optimizer,
            self.learning_rate,
            self.batch_size,
            self.local_steps,
            self.local_epochs,
            rotation=self.rotation,
        )
        torch.manual_seed(int(self.rng("model").integers(2**63)))
        return Federation(
            shards=[train[pool[shard]] for shard in shards],
            clean=train[clean],
            auxiliary=train[np.concatenate([clean, rest[extra]])],
            test=datasets.Examples(test.x.copy(), test.y),
            inputs=datasets.InputSpace(),
            standardise=self.standardise,
            model=builder(channels, width, classes).to(memory_format=torch.channels_last),
            task=Classification(classes),
            recipe=self.with_privacy(recipe, self.rounds),
            trainer=self._fastest_trainer(),
            rounds=self.rounds,
            per_round=self.per_round,
            attackers=tuple(candidates[: self.attacker_count]),
            expected_attackers=math.floor(self.attackers * self.per_round + 0.5),
            noisy_client=candidates[-1],
        )

    def _fastest_trainer(self) -> type[Trainer]:
        if self.model == "mlp" and self.optimizer == "sgd":
            return StackedPerceptron
        return StackedTrainer if self.model in ("mlp", "lenet", "convnet") else Trainer
