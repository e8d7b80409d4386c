"""Checks of the caller's `state_dict`s: shared memory, and entries that are no tensors."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from fedwarden.errors import InputError
from fedwarden.stored_weights import StoredWeights
from fedwarden.tensor_names import match_names
from fedwarden.tensors import Weights, as_array, is_extra_state, memory_address
from fedwarden.updates import Update, first_of_each
from fedwarden.verdicts import Reason


def refuse_shared_memory(global_weights: Weights, updates: Sequence[Update]) -> None:
    """Such updates would be merged as zeros, or as copies of one. They must be well-formed."""
    if sharing := _sharing(global_weights, updates):
        raise InputError(
            f"{len(sharing)} of the updates, such as that of {min(sharing)!r}, hold shared memory: "
            "the same tensors as another update or the global model. A `state_dict()` is a view "
            "of the live model, so pass `copy.deepcopy(model.state_dict())`."
        )


def state_dict_warnings(global_weights: Weights) -> list[Reason]:
    found = []
    if extra := [name for name, value in global_weights.items() if is_extra_state(name, value)]:
        message = (
            f"{len(extra)} of the model's entries, such as {extra[0]!r}, are no tensors. They are "
            "neither reviewed nor merged, and keep the global model's values."
        )
        found.append(Reason("extra_state", message))
    return found


def _sharing(base: Weights, updates: Sequence[Update]) -> set[str]:
    """The clients that hold the global model itself, or another client's trained tensor.

    Sharing a frozen tensor is harmless, and saves a simulation much memory.
    """
    held = {
        client_id: {ours: one.weights[k] for k, ours in match_names(one.weights, base).items()}
        for client_id, one in first_of_each(updates).items()
        if not isinstance(one.weights, StoredWeights)
    }
    clients: set[str] = set()
    with_own: set[str] = set()
    with_bases: set[str] = set()
    for name, value in base.items():
        holders: dict[Hashable, list[str]] = defaultdict(list)
        for client_id, tensors in held.items():
            holders[memory_address(tensors.get(name))].append(client_id)
        holders.pop(None, None)
        with_bases.update(holders.pop(memory_address(value), ()))
        with_own.update(*holders.values())
        for some in holders.values():
            if len(some) > 1 and not clients.issuperset(some):
                tensor = as_array(held[some[0]][name])
                clients.update(() if np.array_equal(tensor, as_array(value)) else some)
    return clients | (with_bases - with_own)
