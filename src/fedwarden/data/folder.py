"""Data sets stored as image files, in a subfolder for each class."""

from pathlib import Path

import numpy as np

from fedwarden.data.arrays import Stored
from fedwarden.data.labels import class_names, numbered
from fedwarden.errors import InputError, needs_extra
from fedwarden.tensors import Array

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_SPLITS = {"train", "test", "val", "valid", "validation"}


def read_folder(
    root: Path, split: str, size: tuple[int, int] | None, channels: int | None
) -> Stored:
    """Read uint8 images: N x H x W with one channel or if all are grey, else N x H x W x 3."""
    if channels not in (None, 1, 3):
        raise InputError(f"The channels must be 1 for grey or 3 for colour; got {channels!r}.")
    if size is not None and min(size) < 1:
        raise InputError(f"The size must be a positive height and width; got {size}.")
    folders = _subfolders(root)
    if folders and {folder.name.lower() for folder in folders} <= _SPLITS:
        chosen = [folder for folder in folders if folder.name.lower() == split]
        if not chosen:
            raise InputError(f"It has no split {split!r}, only {[f.name for f in folders]}.")
        folders = _subfolders(chosen[0])
    paths = [(path, folder.name) for folder in folders for path in _image_files(folder)]
    if not paths:
        raise InputError(
            f"It holds no images in a subfolder for each class (files {', '.join(SUFFIXES)})."
        )
    images = _stack([path for path, _ in paths], size, channels)
    # Numbered folders are the class numbers themselves. Among named ones, an empty one counts.
    names = sorted(class_names(folder.name for folder in folders))
    return images, np.array([name for _, name in paths]), None if numbered(names) else names


def _hidden(name: str) -> bool:
    return name.startswith((".", "__", "@eaDir"))


def _subfolders(root: Path) -> list[Path]:
    return sorted(path for path in root.iterdir() if path.is_dir() and not _hidden(path.name))


def _image_files(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and not path.is_dir()
        and not any(map(_hidden, path.relative_to(folder).parts))
    )


def _stack(paths: list[Path], size: tuple[int, int] | None, channels: int | None) -> Array:
    images: list[Array] = []
    for path in paths:
        images.append(_read_image(path, size, channels))
        first, last = images[0].shape, images[-1].shape
        if first[:2] != last[:2]:
            raise InputError(
                f"The images differ in size: {paths[0]} is {first[0]} x {first[1]}, and {path} "
                f"is {last[0]} x {last[1]}. Give one size with --size HEIGHT WIDTH, or with "
                "image_size in the settings."
            )
    if any(image.ndim == 3 for image in images):
        images = [image if image.ndim == 3 else np.dstack([image] * 3) for image in images]
    return np.stack(images)


def _read_image(path: Path, size: tuple[int, int] | None, channels: int | None) -> Array:
    with needs_extra("waffle"):
        from PIL import Image, ImageOps
    try:
        with Image.open(path, formats=_FORMATS) as file:
            image = ImageOps.exif_transpose(file) or file
            if image.mode == "F":
                raise ValueError("its pixels are floats of unknown scale; use an .npz file")
            if image.mode.startswith("I"):
                # Pillow's own conversion clips 16-bit pixels at 255 instead of scaling them.
                pixels = np.rint(np.asarray(image) / 257).clip(0, 255)
                image = Image.fromarray(pixels.astype(np.uint8))
            grey = channels == 1 if channels else image.mode in ("1", "L", "LA")
            image = image.convert("L" if grey else "RGB")
            if size is not None:
                image = image.resize((size[1], size[0]), Image.Resampling.LANCZOS)
            return np.asarray(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"The image {path} cannot be read: {error}.") from error
