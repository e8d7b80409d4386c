"""Real images for tests: the subset of Fashion-MNIST that the demo ships."""

from functools import cache
from pathlib import Path

import fedwarden_lab
from fedwarden.data import load_dataset
from fedwarden.waffle import Screen

FOLDER = Path(fedwarden_lab.__file__).parent / "demo/data"


@cache
def fashion(split):
    return load_dataset(FOLDER / f"{split}.npz")


@cache
def pooled_screen():
    """The default screen, fitted on 50 images of each class."""
    train = fashion("train")
    return Screen.fit(train.x[:500], train.y[:500])


def binary(images):
    """Honest images of another source, which stores only black and white."""
    return (images > 100) * 1.0
