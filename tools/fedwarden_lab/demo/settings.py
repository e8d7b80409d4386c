"""What decides a run of the demo. It loads no torch, so that `--help` is quick."""

from dataclasses import dataclass
from pathlib import Path

from fedwarden.errors import InputError

MODEL = "fedwarden_lab.demo.model:perceptron"


@dataclass(frozen=True)
class DemoSettings:
    """Equal settings deal equal data, also in different processes."""

    attack: str = "ipm"
    rounds: int = 30
    sites: int = 20
    poisoners: int = 5
    faulty: int = 2
    """Sites that train honestly, on blurred and on noisy images in turn."""
    seed: int = 1
    data: Path | None = None
    """By default, the subset of Fashion-MNIST that the package ships."""

    def __post_init__(self) -> None:
        if self.poisoners + self.faulty >= self.sites:
            raise InputError(
                f"{self.poisoners} poisoners and {self.faulty} faulty sites leave no honest one "
                f"among {self.sites}: raise --sites."
            )
