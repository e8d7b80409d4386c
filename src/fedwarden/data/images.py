"""Images in any usual layout and type, brought to N x C x H x W."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from fedwarden.errors import DataWarning, InputError
from fedwarden.tensors import Array, as_array

CHANNELS = (1, 3, 4)
MIN_SIDE = 8
"""An array with a shorter side is not taken for images unless the caller says so."""
NEARLY_BLACK = 2**14
"""16-bit images that all stay below this come from a sensor of fewer bits."""


def as_model_input(x: ArrayLike, *, images: bool | None = None) -> Array:
    """Return images as float32 N x C x H x W, and any other data as it is.

    Bytes are divided by 255, also when they are stored in a wider type, and other uint16 by 65535.
    The rest keep their values. `images` says whether `x` holds images, where its shape should not
    decide.
    """
    array = as_samples(x)
    if not (looks_like_images(array) if images is None else images):
        return array
    array = channels_first(array)
    if (white := scale_of(array)) != 1:
        if white > 255 and array.max(initial=0) < NEARLY_BLACK:
            message = "These 16-bit images are nearly black: divide them by their white first."
            warnings.warn(message, DataWarning, stacklevel=2)
        return np.divide(array, white, dtype=np.float32, order="C")
    return np.ascontiguousarray(array, dtype=np.float32)


def as_samples(x: ArrayLike) -> Array:
    """View numbers as an array whose first axis counts the samples. Its fields are named inputs."""
    if isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype.names:
        for name in x.dtype.names:
            as_samples(x[name])
        return x
    try:
        array = as_array(x)
    except InputError as error:
        raise InputError(f"The samples cannot be read: {error}.") from error
    if array.ndim == 0:
        raise InputError("The samples must be an array with one row each, not a single number.")
    return array


def looks_like_images(x: Array) -> bool:
    """Tell images from features, token ids and sequences, by shape and type."""
    if x.ndim == 4:
        first = x.shape[1] in CHANNELS and min(x.shape[2:]) >= MIN_SIDE
        last = x.shape[3] in CHANNELS and min(x.shape[1:3]) >= MIN_SIDE
        return first or last or x.dtype == np.uint8
    if x.ndim == 3 and min(x.shape[1:]) >= MIN_SIDE:
        return x.shape[1] == x.shape[2] or scale_of(x) != 1
    return False


def channels_first(x: Array) -> Array:
    """View N x H x W, N x H x W x C or N x C x H x W as N x C x H x W."""
    if x.ndim == 3:
        return x[:, np.newaxis]
    shape = " x ".join(map(str, x.shape))
    if x.ndim != 4:
        raise InputError(f"Images must be N x H x W, N x H x W x C or N x C x H x W; got {shape}.")
    first, last = x.shape[1] in CHANNELS, x.shape[3] in CHANNELS
    if first == last:
        raise InputError(
            f"The layout of images of shape {shape} is ambiguous: exactly one of the second and "
            "the last axis must count the channels, which are 1, 3 or 4."
        )
    return x if first else x.transpose(0, 3, 1, 2)


def white_of(x: Array) -> int:
    """The value of white, by the type alone."""
    return 255 if x.dtype == np.uint8 else 65535 if x.dtype == np.uint16 else 1


def scale_of(x: Array) -> int:
    """The value of white in a whole set of images, which may be bytes in a wider type."""
    return 255 if holds_bytes(x) else white_of(x)


def holds_bytes(x: Array) -> bool:
    """Whether the values are uint8, or whole numbers from 0 to 255 that go beyond 1."""
    if x.dtype == np.uint8:
        return True
    if x.size == 0 or not (x.min() >= 0 and 1 < x.max() <= 255):
        return False
    return x.dtype.kind in "iu" or all(np.array_equal(image, np.rint(image)) for image in x)
