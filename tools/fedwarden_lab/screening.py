"""The experiment that scores a Waffle screen on clients cut from a test set."""

from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, field_validator

from fedwarden.data import Dataset, as_model_input
from fedwarden.errors import InputError
from fedwarden.tensors import Array
from fedwarden.waffle import Screen
from fedwarden.waffle.corruptions import blur, noise
from fedwarden_lab import image_sources
from fedwarden_lab.datasets import Data, digest_of
from fedwarden_lab.image_sources import EQUIPMENT
from fedwarden_lab.kinds import Kind, Metric
from fedwarden_lab.spec import KernelSize, Spec


class ScreenSpec(Spec):
    """One screen and one federation. The defaults are those of Waffle's Table 3."""

    method: Literal["pooled", "wst", "ft"] = "pooled"
    auxiliary: int = Field(default=3000, ge=1)
    """How many images of the training set the screen is fitted on."""
    epochs: int = Field(default=100, ge=1)
    clients: int = Field(default=100, ge=1)
    images: int = Field(default=100, ge=20)
    """How many images of the test set each client has."""
    alpha: float = Field(default=1000, gt=0)
    """The concentration of the Dirichlet distribution from which each label mix is drawn."""
    attackers: float = Field(default=0.4, ge=0, le=1)
    """The share of clients with corrupted images. They take turns at blur and at noise."""
    corrupted: float = Field(default=1.0, gt=0, le=1)
    """The share of an attacker's images that is corrupted."""
    beta: KernelSize = 11
    sigma: float = Field(default=0.5, gt=0)
    client_dataset: str = ""
    """Where the clients' images come from, if not from `dataset`."""
    equipment: str = "usual"
    """A harmless change to every client's images, before any fault."""

    @field_validator("equipment")
    @classmethod
    def _known_equipment(cls, name: str) -> str:
        if name not in EQUIPMENT:
            raise ValueError(f"choose from {', '.join(EQUIPMENT)}")
        return name

    def read(self, folders: tuple[Path, ...]) -> Data:
        names = self.dataset, self.client_dataset or self.dataset
        clean, clients = (image_sources.load(name, folders) for name in names)
        return Data(clean.train, clients.test)

    def fingerprint(self, folders: tuple[Path, ...]) -> str:
        data = self.read(folders)
        return digest_of(data.train.x, data.train.y, data.test.x, data.test.y)


METRICS = {
    "f1": Metric("F1, %"),
    "precision": Metric("Precision, %"),
    "recall": Metric("Recall, %"),
    "accuracy": Metric("Accuracy, %"),
    "false_alarms": Metric("False alarms, %", higher_is_better=False),
    "unfamiliar": Metric("Honest clients reported, %", higher_is_better=False),
    "blur_caught": Metric("Blur caught, %"),
    "noise_caught": Metric("Noise caught, %"),
    "named": Metric("Fault named, %"),
}


def run(spec: ScreenSpec, data: Data, device: str = "cpu") -> dict[str, float | None]:
    """Judge every client. A figure that the federation leaves undefined is None."""
    screen = _fitted(data.train, spec.seed, spec.method, spec.auxiliary, spec.epochs)
    faults = np.resize(["too_blurred", "too_noisy"], spec.clients)
    faults[round(spec.attackers * spec.clients) :] = ""
    screenings = [
        screen.judge(screen.embed(client_images(spec, data, client, fault)))
        for client, fault in enumerate(faults)
    ]
    codes = np.array(["" if each.accepted else each.reasons[0].code for each in screenings])
    reported = np.array([each.accepted and bool(each.reasons) for each in screenings])
    figures = score(faults, codes) | {"unfamiliar": _share(reported[faults == ""])}
    # The paper's classifier does not tell one fault from the other.
    return figures if spec.method == "pooled" else figures | {"named": None}


def score(faults: Array, codes: Array) -> dict[str, float | None]:
    """Compare each client's fault with its reason's code. Both are empty for a clean client."""
    faulty, refused = faults != "", codes != ""
    caught = faulty & refused
    return {
        "f1": float(2 * caught.sum() / (faulty.sum() + refused.sum())) if faulty.any() else None,
        "precision": _share(faulty[refused]) if faulty.any() else None,
        "recall": _share(refused[faulty]),
        "accuracy": _share(faulty == refused),
        "false_alarms": _share(refused[~faulty]),
        "blur_caught": _share(refused[faults == "too_blurred"]),
        "noise_caught": _share(refused[faults == "too_noisy"]),
        "named": _share((faults == codes)[caught]),
    }


def client_images(spec: ScreenSpec, data: Data, client: int, fault: str) -> Array:
    """One client's images from 0 to 1. Clients draw independently, so some images are shared."""
    rng, test = spec.rng("client", client), data.test
    if spec.images > len(test):
        raise InputError(f"A client cannot have {spec.images} of the {len(test)} test images.")
    sizes = np.bincount(test.y)
    chances = rng.dirichlet(np.full(len(sizes), spec.alpha))[test.y] / sizes[test.y] + 1e-12
    rows = rng.choice(len(test), spec.images, replace=False, p=chances / chances.sum())
    images = EQUIPMENT[spec.equipment](as_model_input(test.x[rng.permutation(rows)], images=True))
    part = slice(max(1, round(spec.corrupted * spec.images)))
    if fault == "too_blurred":
        images[part] = blur(images[part], spec.beta)
    if fault == "too_noisy":
        images[part] = noise(images[part], spec.sigma, rng=rng)
    return images


@lru_cache(maxsize=32)
def _fitted(train: Dataset, seed: int, method: str, auxiliary: int, epochs: int) -> Screen:
    if auxiliary > len(train):
        raise InputError(f"auxiliary is {auxiliary}, above the {len(train)} training images.")
    rows = Spec(seed=seed).rng("auxiliary").choice(len(train), auxiliary, replace=False)
    return Screen.fit(train.x[rows], train.y[rows], method, epochs=epochs, seed=seed)


def _share(flags: Array) -> float | None:
    return float(flags.mean()) if flags.size else None


KIND = Kind(spec=ScreenSpec, run=run, metrics=METRICS, rows=("attackers", "method"))
