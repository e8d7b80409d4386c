"""Data sets stored as image files, in a subfolder for each class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedwarden.data.arrays import Stored
from fedwarden.data.conforming import Conformer
from fedwarden.data.notices import tell
from fedwarden.data.picture import read_picture
from fedwarden.data.tree import SUFFIXES as SUFFIXES
from fedwarden.data.tree import find_images
from fedwarden.errors import InputError
from fedwarden.tensors import Array


def read_folder(
    root: Path,
    split: str,
    size: tuple[int, int] | None,
    channels: int | None,
    bit_depth: int | None = None,
    classes: Sequence[str] | None = None,
) -> Stored:
    """Read images as `load_dataset` describes them. `classes` are those that the caller expects."""
    conformer = Conformer(size, channels, bit_depth)
    found, names = find_images(root, split, classes)
    images: list[Array] = []
    films = []
    for path, _ in found:
        picture, name = read_picture(path), str(path.relative_to(root))
        films += [name] * picture.more_frames
        images.append(conformer.image(picture.pixels, name))
        first, last = images[0].shape, images[-1].shape
        if first[:2] != last[:2]:
            raise InputError(
                f"The images differ in size: {found[0][0]} is {first[0]} x {first[1]}, and {path} "
                f"is {last[0]} x {last[1]}. Give one size with --size HEIGHT WIDTH, or with "
                "image_size in the settings."
            )
    tell(root, "Only the first frame or page is read of", films)
    return conformer.stack(images, root), np.array([name for _, name in found]), names
