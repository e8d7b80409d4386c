"""Everything that decides the result of one run on a natural federation."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from fedwarden.policies import Policy
from fedwarden_lab.defences import make_policy
from fedwarden_lab.natural import files
from fedwarden_lab.natural.studies import STUDIES, Study
from fedwarden_lab.spec import HONEST_ONLY, Method, Named, Spec


class NaturalSpec(Spec):
    """One of `STUDIES`, named by `dataset`, with one attack and one policy."""

    dataset: str = "heart"
    attack: Literal["none", "mislabel", "reverse", "boost"] = "none"
    """Train truly on wrong targets, send −u, or send −10u."""
    attackers: float = Field(default=0.25, ge=0, lt=1)
    """The share of sites that attack, rounded down, but at least one."""
    faulty: tuple[int, ...] = ()
    """Sites whose own files are wrong. They count as attackers, and are not in the clean set."""
    defence: Named = Method(name="none")
    use_clean_set: bool = True
    rounds: int = Field(default=0, ge=0)
    """0 for the federation's own number."""
    warm_rounds: int = Field(default=0, ge=0)
    """Rounds of honest FedAvg before the run, so that it starts from a converged model."""
    late_round: int = Field(default=0, ge=0)
    """Above 0, one site takes part only from this round: the last uncovered one, or any."""
    privacy_noise: float = Field(default=0.0, ge=0)
    """Above 0, every site trains by Opacus's DP-SGD with this noise multiplier."""
    noisy_site: float = Field(default=0.0, ge=0)
    """Above 0, one honest site adds Gaussian noise this many times as long as its update."""
    vouched: bool = False
    """Whether an operator vouches for the sites that the clean set lacks."""

    @model_validator(mode="after")
    def _known(self) -> Self:
        if self.dataset not in STUDIES:
            raise ValueError(f"dataset is {self.dataset!r}; choose from {', '.join(STUDIES)}")
        return self

    @property
    def study(self) -> Study:
        return STUDIES[self.dataset]

    def policy(self) -> Policy:
        return make_policy(self.defence, self)

    def read(self, folders: tuple[Path, ...]) -> files.Source:
        return files.read(self.study.file, folders)

    def fingerprint(self, folders: tuple[Path, ...]) -> str:
        return files.digest(self.study.file, folders)

    def reference(self) -> Self:
        """FedAvg over this run's honest sites alone. It is the same for every attack."""
        attack = "none" if self.attack == "none" else "reverse"
        return self.replace(attack=attack, defence=HONEST_ONLY, use_clean_set=True, vouched=False)
