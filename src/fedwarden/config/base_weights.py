"""Loading a safetensors file into a model, without holding its tensors a second time."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from fedwarden.errors import InputError
from fedwarden.tensor_names import match_names

_PIECE_BYTES = 1 << 22


def load_base_weights(model: torch.nn.Module, path: Path) -> None:
    """Set the tensors that the file has. Each keeps the dtype that it has in the model."""
    state = model.state_dict(keep_vars=True)
    try:
        with safe_open(path, "pt") as file:
            stored = {ours: theirs for theirs, ours in match_names(file.keys(), state).items()}
            tensors = {}
            for name, own in state.items():  # Of a tied tensor's names, the last counts.
                if name in stored and _is_matrix_of(own, file.get_slice(stored[name]).get_shape()):
                    tensors[name] = _fill(own.detach(), path, stored[name])
            tensors |= {k: file.get_tensor(v) for k, v in stored.items() if k not in tensors}
        # This runs the modules' hooks. It copies nothing for a tensor that is already in place.
        unknown = model.load_state_dict(tensors, strict=False).unexpected_keys
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(f"Cannot load the base weights {path}: {error}") from error
    if unknown:
        raise InputError(f"{path} has a tensor {unknown[0]!r} that the model lacks.")


def _is_matrix_of(own: object, shape: list[int]) -> bool:
    if type(own) is not torch.nn.Parameter:
        return False
    return own.ndim > 1 and own.numel() > 0 and list(own.shape) == shape


def _fill(own: torch.Tensor, path: Path, name: str) -> torch.Tensor:
    """What has been read of a file stays in memory until it is closed, so each piece opens it."""
    rows = max(1, _PIECE_BYTES // own[0].nbytes)
    for start in range(0, len(own), rows):
        piece = own[start : start + rows]
        with safe_open(path, "pt") as file:
            piece.copy_(file.get_slice(name)[start : start + len(piece)])
    return own
