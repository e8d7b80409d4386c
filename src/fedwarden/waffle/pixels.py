"""The images that Waffle is given, and the grey pixels in [−1, 1] on which it works."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fedwarden.data.images import NEARLY_BLACK, as_samples, channels_first, holds_bytes, scale_of
from fedwarden.errors import InputError
from fedwarden.tensors import Array

PixelRange: TypeAlias = tuple[float, float]
"""The values of black and of white."""

LUMA = np.array([0.2989, 0.5870, 0.1140], dtype=np.float32)


@dataclass(frozen=True)
class Images:
    """A view of the caller's images as N x C x H x W, with the values of black and white."""

    array: Array
    black: float
    white: float

    @classmethod
    def of(cls, images: ArrayLike, pixel_range: PixelRange | None = None) -> "Images":
        """Without `pixel_range`, bytes run from 0 to 255, uint16 to 65535, and the rest to 1."""
        array = channels_first(as_samples(images))
        if pixel_range is None:
            # Where 16 bits are far from used up, only the caller knows which value is white.
            deep = array.dtype == np.uint16 and not holds_bytes(array)
            dim = deep and array.max(initial=0) < NEARLY_BLACK
            pixel_range = (0, 1 if dim else scale_of(array))
            _check_unit_scale(array, pixel_range[1])
        black, white = map(float, pixel_range)
        if not -math.inf < black < white < math.inf:
            raise InputError(f"The pixel range must rise from black to white; got {pixel_range}.")
        _check_visible(array)
        return cls(array, black, white)

    def __len__(self) -> int:
        return len(self.array)

    @property
    def size(self) -> tuple[int, int]:
        return self.array.shape[2], self.array.shape[3]

    def signed(self, rows: Array | slice = slice(None)) -> Array:
        """Some of the images, as float32 with black at −1 and white at 1."""
        with np.errstate(over="ignore", invalid="ignore"):
            pixels = self.array[rows].astype(np.float32) - self.black
            pixels = pixels * (2 / (self.white - self.black)) - 1
        if not (np.abs(pixels) < 1e6).all():
            raise InputError("The images hold NaN, infinity or values far outside their range.")
        return pixels


def grey(pixels: Array) -> Array:
    """N x C x H x W to N x H x W. A fourth channel is transparency, and is ignored."""
    if pixels.shape[1] == 1:
        return pixels[:, 0]
    return np.asarray(np.einsum("nchw,c->nhw", pixels[:, :3], LUMA))


def _check_visible(array: Array) -> None:
    sample = array[:: max(1, len(array) // 256)]
    if array.shape[1] == 4 and array.size:
        varies = (sample != sample[:, :, :1, :1]).any(axis=(0, 2, 3))
        if varies[3] and not varies[:3].any():
            raise InputError(
                "The images are drawn in their fourth channel alone, which is transparency and "
                "is not screened: put them on a ground, as `channels = 3` in the settings does."
            )


def _check_unit_scale(array: Array, white: float) -> None:
    # Noise overshoots the range pixel by pixel but averages out over an image, so the images'
    # means tell another scale from noisy data, which must reach the screen to be refused.
    if white != 1 or array.size == 0:
        return
    sample = array[:: max(1, len(array) // 256)].astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        means = sample.mean(axis=(1, 2, 3))
        error = sample.std(axis=(1, 2, 3)) / math.sqrt(sample[0].size)
        outside = np.abs(means - 0.5) > 0.5 + 4 * error + 1e-6
    if outside.mean() > 0.1:
        raise InputError(
            f"The images are not on the scale from 0 to 1: their means run from {means.min():.3g} "
            f"to {means.max():.3g}. Give the values of black and white as the pixel range: "
            "`pixel_range = [-1, 1]` under [worker], `--pixel-range -1 1` to `fedwarden waffle`, "
            "or `pixel_range=(-1, 1)` in Python."
        )
