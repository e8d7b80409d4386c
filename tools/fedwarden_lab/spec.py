"""Everything that decides the result of one simulated run."""

import math
import zlib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from fedwarden.config.settings import Reference, Section
from fedwarden_lab import datasets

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


class RunSpec(Spec):
    """One federation, one attack and one defence."""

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
    attack: Named = Method(name="none")
    defence: Named = Method(name="none")
    clean_per_class: int = Field(default=50, ge=1)
    """The size of the server's clean set, which no client holds."""
    use_clean_set: bool = True
    """Whether the defence gets the model and the clean set."""
    screen: Literal["off", "pooled", "wst", "ft"] = "off"
    auxiliary_per_class: int = Field(default=0, ge=0)
    """Further images held out from clients. The screen is fitted on these and the clean set."""

    scan: bool = False
    """Whether to scan the last model for a backdoor, as `fedwarden scan` does."""
    last_rounds: int = Field(default=10, ge=1)
    """Accuracy and loss are means over this many final rounds, on the whole test set."""
    curve_every: int = Field(default=10, ge=1)
    """Rounds between points of the learning curve, which uses at most 1,000 test samples."""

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
    def expected_attackers(self) -> int:
        """The f that a server would configure: the mean number of attackers in a round."""
        return math.floor(self.attackers * self.per_round + 0.5)

    def reference(self) -> Self:
        """FedAvg over this run's honest clients alone. It is the same for every attack."""
        return self.replace(
            attackers=self.attackers if self.attacker_count else 0.0,
            attack="none",
            defence=HONEST_ONLY,
            use_clean_set=True,
            screen="off",
        )
