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
    clients: set[str] = set()
    holders: dict[tuple[str, Hashable], dict[str, object]] = defaultdict(dict)
    in_base = {name: memory_address(value) for name, value in base.items()}
    for client_id, update in first_of_each(updates).items():
        if isinstance(update.weights, StoredWeights):
            continue
        addresses = [
            (ours, address, update.weights[theirs])
            for theirs, ours in match_names(update.weights, base).items()
            if ours in base and (address := memory_address(update.weights[theirs]))
        ]
        own = [
            (name, address, value) for name, address, value in addresses if address != in_base[name]
        ]
        if addresses and not own:
            clients.add(client_id)
        for name, address, value in own:
            holders[name, address][client_id] = value
    for (name, _), held in holders.items():
        if len(held) > 1 and not clients.issuperset(held):
            value = next(iter(held.values()))
            if not np.array_equal(as_array(value), as_array(base[name])):
                clients.update(held)
    return clients
