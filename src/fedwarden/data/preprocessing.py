"""Converting images to the federation's size, channels and scale, from files or arrays alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path

import numpy as np

from fedwarden.data.data_warnings import warn_about
from fedwarden.data.images import (
    NEARLY_BLACK,
    channels_first,
    holds_bytes,
    looks_like_images,
    white_of,
)
from fedwarden.errors import InputError, LimitError, needs_extra
from fedwarden.tensors import Array

MAX_SIDE = 16_384
_FAINT = 1 / 16
_LUMA = np.array([19595, 38470, 7471]) / 2**16  # ITU-R 601, in Pillow's fixed point.


@dataclass
class ImagePreprocessor:
    """Resizes, rescales and recolours one data set's images, each H x W x C."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    bit_depth: int | None = None
    _brightest: int | None = field(default=None, init=False)
    _transparent: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if self.channels is not None and not (_whole(self.channels) and self.channels in (1, 3)):
            raise InputError(
                f"The channels must be 1 for grey or 3 for colour; got {self.channels!r}."
            )
        if self.bit_depth is not None and not (_whole(self.bit_depth) and self.bit_depth <= 16):
            raise InputError(f"The bit depth must be from 1 to 16; got {self.bit_depth!r}.")
        if self.size is not None:
            if np.shape(self.size) != (2,) or not all(map(_whole, self.size)):
                raise InputError(f"The size must be a positive height and width; got {self.size}.")
            if max(self.size) > MAX_SIDE:
                raise LimitError(f"A side may have {MAX_SIDE} pixels; the size is {self.size}.")

    def image(self, pixels: Array, name: str) -> Array:
        """One image as grey or colour. A second or fourth channel is its opacity."""
        opacity = None
        if pixels.shape[2] in (2, 4):
            pixels, opacity = pixels[..., :-1], pixels[..., -1:] / white_of(pixels)
        pixels = self._scaled(pixels, name)
        if opacity is not None and opacity.min() < 1:
            pixels = _on_white(pixels, opacity, name)
            self._transparent.append(name)
        if self.channels == 1 and pixels.shape[2] == 3:
            pixels = _like(pixels, pixels @ _LUMA[:, None])
        if self.size is not None and pixels.shape[:2] != tuple(self.size):
            pixels = _resized(pixels, self.size)
        return pixels.repeat(3, axis=2) if self.channels == 3 and pixels.shape[2] == 1 else pixels

    def array(self, x: Array, source: Path) -> Array:
        """A file's samples. They stay as stored unless they are images that need a change."""
        deep = x.dtype.kind in "iu" and x.itemsize > 1 and self.bit_depth is not None
        if not (x.size and (looks_like_images(x) or (deep and x.ndim in (3, 4)))):
            return x
        if not (deep or self.size or self.channels or x.dtype == np.uint16):
            return x
        images = channels_first(x).transpose(0, 2, 3, 1)
        if not deep and holds_bytes(x):
            images = images.astype(np.uint8, copy=False)
        _, height, width, channels = images.shape
        sized = tuple(self.size or (height, width)) == (height, width)
        if not deep and sized and self.channels in (None, channels):
            self._scaled(images, "")
            self._check_and_warn(source)
            return x
        if images.dtype.kind != "f" and images.dtype not in (np.uint8, np.uint16) and not deep:
            images = images.astype(np.float32)
        # Unless grey or colour is asked for, a fourth channel may be any measurement.
        parts = np.split(images, channels, axis=3) if not self.channels else [images]
        each = (
            np.dstack([self.image(part[row], f"sample {row}") for part in parts])
            for row in range(len(images))
        )
        return self.stack(list(each), source)

    def stack(self, images: Sequence[Array], source: Path) -> Array:
        """Images of one size as N x H x W x C, in a type that loses nothing of any."""
        self._check_and_warn(source)
        dtype = np.result_type(*{image.dtype for image in images})
        x = np.empty((len(images), *max(image.shape for image in images)), dtype)
        for row, image in enumerate(images):
            x[row] = image if image.dtype == dtype else image * (white_of(x) / white_of(image))
        if dtype == np.uint16 and not any((image % 257).any() for image in x):
            x = (x // 257).astype(np.uint8)
        # Without the axis, floats that are not square would not be taken for images.
        return x[..., 0] if x.shape[3] == 1 and x.dtype.kind == "u" else x

    def _scaled(self, pixels: Array, name: str) -> Array:
        if pixels.dtype.kind not in "iu" or pixels.itemsize == 1:
            return pixels
        if self.bit_depth is None:
            if pixels.dtype == np.uint16:
                self._brightest = max(self._brightest or 0, int(pixels.max()))
            return pixels
        white = 2**self.bit_depth - 1
        if pixels.min() < 0 or pixels.max() > white:
            raise InputError(
                f"The pixels of {name} run from {pixels.min()} to {pixels.max()}, and a bit depth "
                f"of {self.bit_depth} allows 0 to {white}."
            )
        return np.asarray(np.divide(pixels, white, dtype=np.float32))

    def _check_and_warn(self, source: Path) -> None:
        # A scale that followed the brightest pixel would differ from site to site.
        if self._brightest is not None and self._brightest < NEARLY_BLACK:
            raise InputError(
                f"Its 16-bit images would be nearly black: their brightest pixel is "
                f"{self._brightest} of 65535. Say how many bits are in use, the same at every "
                "site, with bit_depth in the settings or with --bit-depth: 12 makes 4095 white."
            )
        warn_about(source, "Transparent parts are read as white in these images", self._transparent)


def _whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _like(pixels: Array, values: Array) -> Array:
    """`values` in the type of `pixels`."""
    if pixels.dtype.kind != "f":
        values = np.floor(values + 0.5).clip(0, white_of(pixels))
    return values.astype(pixels.dtype)


def _on_white(pixels: Array, opacity: Array, name: str) -> Array:
    if opacity.min() < 0:
        raise InputError(f"The last channel of {name} is no opacity: it has negative values.")
    ink = (1 - pixels / white_of(pixels)) * opacity
    if np.ptp(opacity) > 0.5 and ink.max() < _FAINT:
        raise InputError(
            f"The drawing in {name} is white on a transparent ground, which is read as white too: "
            "save it on a dark ground."
        )
    return _like(pixels, (1 - ink) * white_of(pixels))


def _resized(pixels: Array, size: tuple[int, int]) -> Array:
    with needs_extra("waffle"):
        from PIL import Image

    stored = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
    planes = (Image.fromarray(stored[..., channel]) for channel in range(stored.shape[2]))
    values = np.dstack(
        [np.asarray(each.resize((size[1], size[0]), Image.Resampling.LANCZOS)) for each in planes]
    )
    # The filter overshoots at edges, which bytes cannot.
    return _like(pixels, values.clip(min(0, pixels.min()), max(white_of(pixels), pixels.max())))
