"""Data sets stored as image files, in a subfolder for each class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedwarden.data.arrays import Stored
from fedwarden.data.data_warnings import warn_about
from fedwarden.data.folder_layout import find_images
from fedwarden.data.image_file import read_image
from fedwarden.data.preprocessing import ImagePreprocessor
from fedwarden.errors import InputError
from fedwarden.tensors import Array


def read_folder(
    root: Path,
    split: str,
    size: tuple[int, int] | None,
    channels: int | None,
    bit_depth: int | None,
    classes: Sequence[str] | None,
) -> Stored:
    """Read images as `load_dataset` describes them. `classes` are those that the caller expects."""
    preprocessor = ImagePreprocessor(size, channels, bit_depth)
    found, names = find_images(root, split, classes)
    images: list[Array] = []
    animated = []
    for path, _ in found:
        decoded, name = read_image(path), str(path.relative_to(root))
        animated += [name] * decoded.more_frames
        images.append(preprocessor.image(decoded.pixels, name))
        first, last = images[0].shape, images[-1].shape
        if first[:2] != last[:2]:
            raise InputError(
                f"The images differ in size: {found[0][0]} is {first[0]} x {first[1]}, and {path} "
                f"is {last[0]} x {last[1]}. Give one size with --size HEIGHT WIDTH, or with "
                "image_size in the settings."
            )
    warn_about(root, "Only the first frame or page is read in these files", animated)
    return preprocessor.stack(images, root), np.array([name for _, name in found]), names
