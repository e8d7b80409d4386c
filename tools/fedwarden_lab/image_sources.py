"""Honest images from another source: one site of a natural data set, or other equipment."""

import io
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from fedwarden.data import Dataset
from fedwarden.errors import InputError
from fedwarden.tensors import Array
from fedwarden_lab import datasets
from fedwarden_lab.datasets import Data


@lru_cache(maxsize=8)
def load(name: str, folders: tuple[Path, ...]) -> Data:
    """A data set by name, or with `FILE/SITE` one site of a natural federation's `FILE.npz`."""
    stem, _, site = name.partition("/")
    if not site:
        return datasets.load(name, folders)
    path = datasets.find_file(f"{stem}.npz", folders)
    try:
        with np.load(path) as file:
            x, y, sites, train = file["x"], file["y"], file["site"], file["split"] == "train"
    except (LookupError, ValueError) as error:
        raise InputError(f"{path} is not the file that the lab expects: {error!r}.") from error
    if not (own := sites == site).any():
        raise InputError(f"{path} has no site {site!r}; it has {', '.join(np.unique(sites))}.")
    classes = tuple(map(str, range(y.max() + 1)))
    return Data(*(Dataset(x[rows], y[rows], classes) for rows in (own & train, own & ~train)))


def _jpeg(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=20)
    return Image.open(file)


def _half_resolution(image: Image.Image) -> Image.Image:
    small = image.resize((image.width // 2, image.height // 2), Image.Resampling.BILINEAR)
    return small.resize(image.size, Image.Resampling.BILINEAR)


def _with_pillow(change: Callable[[Image.Image], Image.Image], images: Array) -> Array:
    stored = np.moveaxis((images * 255).round().astype(np.uint8), 1, -1)
    changed = np.stack([np.asarray(change(Image.fromarray(each.squeeze()))) for each in stored])
    return np.asarray(np.moveaxis(changed.reshape(stored.shape), -1, 1) / np.float32(255))


EQUIPMENT: dict[str, Callable[[Array], Array]] = {
    "usual": lambda x: x,
    "low-contrast": lambda x: 0.4 * x + 0.3,
    "negative": lambda x: 1 - x,
    "shifted": lambda x: np.roll(x, 3, axis=-1),
    "turned": lambda x: np.rot90(x, axes=(-2, -1)),
    "jpeg": lambda x: _with_pillow(_jpeg, x),
    "half-resolution": lambda x: _with_pillow(_half_resolution, x),
}
"""Harmless changes to N x C x H x W images from 0 to 1."""
