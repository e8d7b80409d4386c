"""Calling the functions that a configuration names, the same way in every process."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedwarden.config.plugins import load_object
from fedwarden.errors import InputError, needs_extra

if TYPE_CHECKING:
    import torch


LOSS_NAMES = ("cross-entropy", "bce", "mse", "dice", "cox")


def build_model(
    factory: str, base_weights: Path | None, *, extra: str, seed: int = 0
) -> "torch.nn.Module":
    """The user's model. `extra` is the one to name if torch is missing."""
    with needs_extra(extra):
        import torch

        from fedwarden.config.base_weights import load_base_weights
        from fedwarden.config.ties import tie

    # All processes must agree on any tensor that neither the rounds nor the base weights supply.
    torch.manual_seed(seed)
    model = call_factory(factory)
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"{factory} must return a torch.nn.Module; got {type(model).__name__}.")
    tie(model)
    if base_weights:
        load_base_weights(model, base_weights)
    return model


def call_factory(factory: str) -> Any:
    function = load_object(factory)
    try:
        result = function()
    except Exception as error:
        raise InputError(f"{factory} failed: {type(error).__name__}: {error}") from error
    if result is None:
        raise InputError(f"{factory} returned nothing.")
    return result


def load_loss(setting: str) -> Any:
    """A built-in loss's name as it is, or the user's function."""
    return setting if setting in LOSS_NAMES else load_function(setting)


def load_function(reference: str) -> Any:
    function = load_object(reference)
    if not callable(function):
        raise InputError(f"{reference} must be a function; got {type(function).__name__}.")
    return function
