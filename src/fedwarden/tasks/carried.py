"""Which of a model's tensors the global model sets: the one answer that every process uses."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from fedwarden.errors import InputError
from fedwarden.tensor_names import match_names
from fedwarden.tensors import Array, Arrays, as_arrays, as_torch

if TYPE_CHECKING:
    import torch


def carried_tensors(
    names: Collection[str], state: Mapping[str, Any]
) -> "dict[int, tuple[str, torch.Tensor]]":
    """By its id, each tensor of a `state_dict(keep_vars=True)` that is set, after its name.

    Any name of a tied tensor sets it. Of several the last wins, as in `load_state_dict`.
    """
    sent = {ours: theirs for theirs, ours in match_names(names, state).items()}
    return {id(own): (sent[name], own) for name, own in state.items() if name in sent}


def check_fit(weights: Arrays, state: Mapping[str, Any], whose: str) -> None:
    """Refuse weights of another architecture."""
    for sent, name in match_names(weights, state).items():
        if f"{name}_orig" in state and name not in state:
            raise InputError(
                f"{whose} has no tensor {name!r}: pruning or spectral normalisation has renamed "
                "it. Save the weights from the model as it is after that step."
            )
        if name not in state:
            raise InputError(
                f"{whose} has no tensor {name!r}; its names begin with {list(state)[:3]}."
            )
        if weights[sent].shape != state[name].shape:
            raise InputError(
                f"Tensor {name!r} has shape {weights[sent].shape}, and "
                f"{tuple(state[name].shape)} in {whose[0].lower()}{whose[1:]}."
            )


def load_into(model: "torch.nn.Module", weights: Arrays, whose: str) -> None:
    """Set the tensors that the weights carry. A module may resize its own, as observers do."""
    names = match_names(weights, model.state_dict())
    try:
        model.load_state_dict({names[k]: as_torch(v) for k, v in weights.items()}, strict=False)
    except RuntimeError as error:
        raise InputError(f"{whose} is not the federation's: {error}") from error
    check_fit(weights, model.state_dict(), whose)


def completed(weights: Arrays, state: Mapping[str, Any]) -> dict[str, Array]:
    """Every tensor under the model's names: as in the weights, or else the model's own."""
    carried = carried_tensors(weights, state)
    return as_arrays(
        {
            name: weights[carried[id(own)][0]] if id(own) in carried else own
            for name, own in state.items()
        }
    )
