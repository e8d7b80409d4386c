"""Dealing a labelled data set to clients. Each function returns indices into the labels."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fedwarden.errors import InputError

Indices: TypeAlias = NDArray[np.int64]


def dirichlet(
    labels: NDArray[np.integer],
    clients: int,
    alpha: float,
    rng: np.random.Generator,
    *,
    min_size: int = 10,
) -> list[Indices]:
    """Deal each class to the clients in proportions drawn from Dirichlet(alpha).

    A smaller `alpha` gives more skewed label mixes and more unequal shards. A client left with
    fewer than `min_size` samples is topped up from the largest shard.
    """
    if not alpha > 0:
        raise InputError(f"Dirichlet's alpha must be above 0; got {alpha}.")
    _require_samples(len(labels), clients, min_size)
    owner = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        counts = rng.multinomial(len(members), rng.dirichlet(np.full(clients, alpha)))
        owner[members] = np.repeat(np.arange(clients), counts)
    sizes = np.bincount(owner, minlength=clients)
    while sizes.min() < min_size:
        poorest, richest = sizes.argmin(), sizes.argmax()
        owner[rng.choice(np.flatnonzero(owner == richest))] = poorest
        sizes[poorest] += 1
        sizes[richest] -= 1
    return [np.flatnonzero(owner == client) for client in range(clients)]


def iid(labels: NDArray[np.integer], clients: int, rng: np.random.Generator) -> list[Indices]:
    """Deal equal shards at random."""
    _require_samples(len(labels), clients, 1)
    return [np.sort(shard) for shard in np.array_split(rng.permutation(len(labels)), clients)]


def hold_out(
    labels: NDArray[np.integer], per_class: int, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """Set aside `per_class` samples of each class. Returns those, and the rest."""
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        if len(members) <= per_class:
            raise InputError(
                f"Class {label} has {len(members)} samples: too few to hold out {per_class}."
            )
        held[members[:per_class]] = True
    return np.flatnonzero(held), np.flatnonzero(~held)


def _require_samples(samples: int, clients: int, each: int) -> None:
    if clients < 1 or samples < clients * each:
        raise InputError(f"{samples} samples cannot give {clients} clients {each} each.")
