"""The `pooled` embedding: how much detail each image has at each scale, pooled over a client.

Energies are averaged over orientations, which vary with what a picture shows. The slope of the
energies from one scale to the next hardly does, and blur and noise move it in opposite directions.
"""

import numpy as np

from fedwarden.recipe import Recipe
from fedwarden.tensors import Array
from fedwarden.waffle import spectra
from fedwarden.waffle.pixels import Images, grey

BATCH_PIXELS = 2**13
"""Small enough that a batch's Fourier transforms stay in the processor's cache."""
LEVEL_FLOOR = 1e-2
"""Keeps a nearly blank image from counting as far from all the others."""
SMOOTH_SLOPE, SMOOTH_WIDTH = 0.68, 0.03
"""An image without fine detail has a first slope near log 2, whatever it shows."""


def describe(recipe: Recipe, images: Images, rows: Array) -> Array:
    """For each of some images: J levels, J − 1 slopes, and from 0 to 1 whether it is smooth."""
    step = max(1, BATCH_PIXELS // (recipe.height * recipe.width))
    batches = (images.signed(rows[start : start + step]) for start in range(0, len(rows), step))
    energies = np.concatenate([spectra.energies(recipe, grey(batch)) for batch in batches])
    logarithms = np.log(energies + 1e-4).mean(axis=2)
    levels = np.log(np.exp(logarithms) + LEVEL_FLOOR)
    slopes = np.diff(logarithms, axis=1)
    smooth = (1 + np.tanh((slopes[:, :1] - SMOOTH_SLOPE) / (2 * SMOOTH_WIDTH))) / 2
    return np.hstack([levels, slopes, smooth])


def pool(described: Array) -> Array:
    """Over a client's images (the last axis but one): all means, then deviations but the last."""
    deviations = described[..., :-1].std(axis=-2, ddof=1)
    return np.concatenate([described.mean(axis=-2), deviations], axis=-1)


def scales_of(pooled: Array) -> int:
    """J, from the 4J − 1 pooled statistics."""
    return int(pooled.shape[-1] + 1) // 4


def mix(first: Array, others: Array, shares: Array) -> Array:
    """The pooled statistics of images of which a share comes from another pool.

    The result is shares x others x statistics. Deviations follow the law of total variance.
    """
    count, share = 2 * scales_of(first), shares[:, np.newaxis, np.newaxis]
    gaps = others[:, :count] - first[:count]
    within = (1 - share) * first[count:] ** 2 + share * others[:, count:] ** 2
    between = share * (1 - share) * gaps[:, :-1] ** 2
    return np.concatenate([first[:count] + share * gaps, np.sqrt(within + between)], axis=-1)


def blank(like: Array) -> Array:
    """The pooled statistics of images of one colour each."""
    return np.where(np.arange(len(like)) < scales_of(like), np.log(LEVEL_FLOOR), 0)


def blurred_to_the_limit(blurred: Array) -> Array:
    """Where more blur leads: each coarser slope in turn rises to the first, and stops there."""
    scales, limit = scales_of(blurred), blurred.copy()
    for first_slope in (scales, 3 * scales):
        limit[first_slope : first_slope + scales - 1] = blurred[first_slope]
    return limit
