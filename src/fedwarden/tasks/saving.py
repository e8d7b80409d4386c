"""What the file of a trained model holds, whether `export` writes it or a worker."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedwarden.errors import InputError
from fedwarden.files import temporary_beside
from fedwarden.tasks.carried import carried_tensors, completed, load_into
from fedwarden.tasks.runner import unwrapped
from fedwarden.tensor_names import named_by_peft
from fedwarden.tensors import BFLOAT16, Array, Arrays, as_arrays, as_torch

if TYPE_CHECKING:
    import torch

ADAPTER_FILE = "adapter_model.safetensors"
"""The name under which `PeftModel.from_pretrained` looks for an adapter."""
_DTYPE_NAMES = {np.dtype(bool): "BOOL", BFLOAT16: "BF16"}


def prepare_file(path: Path, model: "torch.nn.Module", weights: Arrays) -> dict[str, Array]:
    """Load the weights, and give the tensors to write: all that `load_state_dict` takes.

    For a peft model they are its adapter as peft loads it, if the weights have peft's names or the
    file is an `ADAPTER_FILE`. Beside such a file, this writes the adapter's configuration.
    """
    load_into(model, weights, "The model")
    state = model.state_dict(keep_vars=True)
    inner: Any = unwrapped(model)
    # Whoever holds a peft model has imported peft.
    if "peft" in sys.modules and isinstance(inner, sys.modules["peft"].PeftModel):
        if path.name == ADAPTER_FILE:
            try:
                inner.active_peft_config.save_pretrained(str(path.parent))
            except OSError as error:
                raise InputError(f"Cannot write to {path.parent}: {error}.") from error
        if path.name == ADAPTER_FILE or named_by_peft(weights, state):
            return _adapter(inner, weights)
    return completed(weights, state)


def write_tensors(path: Path, arrays: Arrays) -> None:
    """Write a safetensors file from where the arrays lie.

    The library's own writer refuses tied tensors unless they are copied, and its older versions
    copy every tensor.
    """
    names = sorted(arrays, key=lambda name: (-arrays[name].itemsize, name))  # So all are aligned.
    header, end = {}, 0
    for name in names:
        array, dtype = arrays[name], arrays[name].dtype
        header[name] = {
            "dtype": _DTYPE_NAMES.get(dtype, f"{dtype.kind.upper()}{8 * dtype.itemsize}"),
            "shape": array.shape,
            "data_offsets": [end, end := end + array.nbytes],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    try:
        with temporary_beside(path, private=True) as temporary:
            with temporary.open("wb") as file:
                file.write(len(text).to_bytes(8, "little") + text)
                file.writelines(arrays[name].ravel().view(np.uint8).data for name in names)
            temporary.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def _adapter(model: Any, weights: Arrays) -> dict[str, Array]:
    """What peft saves, and whatever else the rounds trained, such as batch statistics."""
    import torch
    from peft import get_peft_model_state_dict

    state = model.state_dict(keep_vars=True)
    whole = {name: as_torch(array) for name, array in completed(weights, state).items()}
    saved = get_peft_model_state_dict(
        model, whole, model.active_adapter, save_embedding_layers=False
    )
    others = carried_tensors(weights, state).keys() - carried_tensors(saved, state).keys()
    chosen = named_by_peft(weights, state)  # Then even a frozen tensor is part of the adapter.
    for name, own in state.items():
        frozen = isinstance(own, torch.nn.Parameter) and not own.requires_grad
        if id(own) in others and (chosen or not frozen):
            saved[name] = whole[name]
    return as_arrays(saved)
