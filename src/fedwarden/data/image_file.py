"""One image file, decoded to the pixels that a viewer shows."""

import re
import struct
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fedwarden.errors import InputError, needs_extra
from fedwarden.tensors import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0


class DecodedImage(NamedTuple):
    pixels: Array
    """H x W x C as uint8 or uint16: grey or colour, and last the opacity if it has one."""
    more_frames: bool


def read_image(path: Path) -> DecodedImage:
    """The first frame, turned as its EXIF data asks."""
    with needs_extra("waffle"):
        from PIL import Image, ImageOps, UnidentifiedImageError
    damage = (OSError, ValueError, SyntaxError, EOFError, TypeError, IndexError, struct.error)
    try:
        # Given a name, Pillow maps the file into memory, and then scrambles a turned TIFF.
        with path.open("rb") as stream, Image.open(stream, formats=_FORMATS) as file:
            # A camera's JPEG is an MPO, whose further frames are previews of the first.
            more_frames = getattr(file, "is_animated", False) and file.format != "MPO"
            if file.mode == "F":
                raise ValueError("its pixels are floats of unknown scale; use an .npz file")
            deep = file.mode.startswith("I")
            if not deep and _stores_more_than_bytes(file):
                raise ValueError(
                    "only plain grey images can have more than 8 bits a channel; use an .npz file"
                )
            negative = getattr(file, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
            image = ImageOps.exif_transpose(file) or file
            return DecodedImage(
                _as_uint16(image, negative) if deep else _as_uint8(image), more_frames
            )
    except UnidentifiedImageError as error:
        raise InputError(
            f"The image {path} cannot be read: it is damaged, or none of {', '.join(_FORMATS)}."
        ) from error
    except (*damage, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"The image {path} cannot be read: {cause}.") from error


def _stores_more_than_bytes(file: "Image") -> bool:
    """Pillow opens such colour as bytes. Only the plan for decoding it shows the depth."""
    if file.format == "TIFF":
        return bool(max(getattr(file, "tag_v2", {}).get(_BITS_PER_SAMPLE, (1,))) > 8)
    plans = [tile[3] for tile in getattr(file, "tile", None) or ()]
    if file.format == "PPM":
        return any(isinstance(plan[-1], int) and plan[-1] > 255 for plan in plans)
    return file.format == "PNG" and any(re.search(";16", str(plan)) for plan in plans)


def _as_uint16(image: "Image", negative: bool) -> Array:
    """Pillow's conversions clip 16-bit grey, and it does not invert a negative of that depth."""
    stored = np.asarray(image)
    if stored.min() < 0 or stored.max() > 65535:
        raise ValueError(
            f"its pixels run from {stored.min()} to {stored.max()}, outside 0 to 65535; "
            "use an .npz file"
        )
    planes = [65535 - stored if negative else stored]
    if "transparency" in image.info:
        planes.append((stored != image.info["transparency"]) * 65535)
    return np.dstack(planes).astype(np.uint16)


def _as_uint8(image: "Image") -> Array:
    if image.mode not in ("P", "PA"):
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        return np.atleast_3d(np.asarray(image.convert(mode + "A" * image.has_transparency_data)))
    pixels = np.asarray(image.convert("RGBA"))
    grey = (pixels[..., :3] == pixels[..., :1]).all()
    return pixels[..., 2:] if grey else pixels
