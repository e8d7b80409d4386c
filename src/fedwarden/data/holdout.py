"""Keeping some of a site's samples out of training, to score the model on them."""

import numpy as np

from fedwarden.data.dataset import Dataset
from fedwarden.errors import InputError
from fedwarden.tensors import Array


def hold_out(data: Dataset, share: float = 0.0) -> tuple[Dataset, Dataset | None]:
    """The samples to train on, and those to test on, if there are any.

    A table's own split column decides. Without one, `share` of the samples are held out: the
    same ones whenever the data is the same.
    """
    if not 0 <= share < 1:
        raise InputError(f"The share to hold out must be from 0 to below 1; got {share}.")
    if data.held_out is not None:
        return data, data.held_out
    tested = stratified_mask(strata(data), share, np.random.default_rng(0))
    return (data.take(~tested), data.take(tested)) if tested.any() else (data, None)


def strata(data: Dataset) -> Array:
    """For each sample its class, value or event: what every part should have its share of."""
    return data.y[:, 0] if data.y.ndim == 2 else data.y if data.y.ndim == 1 else np.zeros(len(data))


def stratified_mask(keys: Array, share: float, rng: np.random.Generator) -> Array:
    """A mask of `share` of the rows, rounded down, with that share of each key."""
    # Evenly spaced rows of a shuffle that is sorted by key.
    order = np.lexsort((rng.random(len(keys)), keys))
    chosen = np.zeros(len(keys), bool)
    chosen[order] = np.diff(np.floor(np.arange(len(keys) + 1) * share + 1e-9)) > 0
    return chosen
