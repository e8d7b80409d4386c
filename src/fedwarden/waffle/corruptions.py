"""Waffle's two faults, Gaussian blur and Gaussian noise.

`blur` and `noise` take images in any layout that the screen takes, and return float32 in that
same layout on the scale from 0 to 1. A strength is one value for all the images, or one for each.
"""

import numpy as np
from numpy.typing import ArrayLike

from fedwarden.data.images import as_samples, channels_first
from fedwarden.errors import InputError, needs_extra
from fedwarden.tensors import Array
from fedwarden.waffle.pixels import Images

KERNEL_SIZES = tuple(range(3, 20, 2))
SIGMA_RANGE = (0.5, 2.0)


def blur(images: ArrayLike, beta: ArrayLike = 11) -> Array:
    """Blur with a Gaussian of odd kernel size β and deviation 0.15β + 0.35, mirrored at edges."""
    result = _unit(images)
    blur_in_place(channels_first(result), beta)
    return result


def noise(images: ArrayLike, sigma: ArrayLike = 0.5, *, rng: np.random.Generator) -> Array:
    """Add N(0, σ²), with σ on the scale from −1 to 1. The result is not clipped."""
    result = _unit(images)
    noise_in_place(channels_first(result), np.divide(sigma, 2), rng)
    return result


def blur_in_place(pixels: Array, beta: ArrayLike) -> None:
    """Blur N x C x H x W floats on any scale."""
    with needs_extra("waffle"):
        from scipy.ndimage import gaussian_filter

    sizes = np.broadcast_to(beta, len(pixels))
    for size in np.unique(sizes):
        if size < 1 or size % 2 != 1:
            raise InputError(f"The kernel size of a blur must be odd and positive; got {size}.")
        rows = sizes == size
        pixels[rows] = gaussian_filter(
            pixels[rows], 0.15 * size + 0.35, radius=int(size) // 2, mode="mirror", axes=(2, 3)
        )


def noise_in_place(pixels: Array, sigma: ArrayLike, rng: np.random.Generator) -> None:
    """Add noise to N x C x H x W floats, with σ on their own scale."""
    sigmas = np.broadcast_to(np.asarray(sigma, dtype=np.float32), len(pixels))
    if not (sigmas >= 0).all():
        raise InputError("The deviation of noise must be a number from 0 up.")
    pixels += rng.standard_normal(pixels.shape, dtype=np.float32) * sigmas.reshape(-1, 1, 1, 1)


def _unit(images: ArrayLike) -> Array:
    array = as_samples(images)
    return np.divide(array, Images.of(array).white, dtype=np.float32)
