"""What a model returns: a tensor, a tuple, or a mapping as transformers' models do."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from fedwarden.errors import InputError, needs_extra

with needs_extra("detector"):
    import torch

Outputs: TypeAlias = Any


@dataclass(frozen=True)
class Head:
    """How to read the main tensor of a model's outputs as scores, N x ... x C."""

    axis: int | None = -1
    """Where the model puts its classes or channels. None if it has one, and no axis for it."""
    ending: Literal["sigmoid", "softmax"] | None = None
    """What makes the outputs probabilities, and is undone to give logits."""

    def scores(self, outputs: Outputs) -> torch.Tensor:
        tensor = main_tensor(outputs)
        tensor = tensor.float() if tensor.itemsize < 4 else tensor
        tensor = tensor[..., None] if self.axis is None else tensor.movedim(self.axis, -1)
        if self.ending is None:
            return tensor
        tiny = torch.finfo(tensor.dtype).tiny
        logs = tensor.clamp(min=tiny).log()
        if self.ending == "softmax":
            return logs
        return logs - (1 - tensor).clamp(min=torch.finfo(tensor.dtype).eps / 4).log()

    def outputs(self, scores: torch.Tensor, outputs: Outputs) -> Outputs:
        """The outputs that the model would give, had it these scores."""
        if self.ending:
            scores = scores.softmax(-1) if self.ending == "softmax" else scores.sigmoid()
        tensor = scores[..., 0] if self.axis is None else scores.movedim(-1, self.axis)
        return _replaced(outputs, tensor)


def main_tensor(outputs: Outputs) -> torch.Tensor:
    """A mapping's `logits`, or else the first float tensor that has a row for each sample."""
    key = _main_key(outputs)
    tensor: torch.Tensor = outputs if key is None else outputs[key]
    return tensor


def widened(outputs: Outputs) -> Outputs:
    """With the main tensor in at least float32, as losses and metrics need it."""
    tensor = main_tensor(outputs)
    return _replaced(outputs, tensor.float()) if tensor.itemsize < 4 else outputs


def joined(batches: Sequence[Outputs]) -> Outputs:
    """The outputs of several batches as those of one, on the processor."""
    first = batches[0]
    if isinstance(first, torch.Tensor):
        return torch.cat([each.cpu() for each in batches]) if first.ndim else None
    if isinstance(first, Mapping):
        return _with(first, {key: joined([each[key] for each in batches]) for key in first})
    if isinstance(first, tuple | list):
        return _with(first, dict(enumerate(map(joined, zip(*batches, strict=True)))))
    return None


def _main_key(outputs: Outputs) -> Any:
    if isinstance(outputs, torch.Tensor):
        return None
    if isinstance(outputs, Mapping) and "logits" in outputs:
        return "logits"
    if isinstance(outputs, Mapping | tuple | list):
        for key, value in outputs.items() if isinstance(outputs, Mapping) else enumerate(outputs):
            if isinstance(value, torch.Tensor) and value.ndim and value.is_floating_point():
                return key
    raise InputError(
        f"it returns a {type(outputs).__name__}, not a tensor or a tuple or mapping that holds one."
    )


def _replaced(outputs: Outputs, tensor: torch.Tensor) -> Outputs:
    key = _main_key(outputs)
    return tensor if key is None else _with(outputs, {key: tensor})


def _with(outputs: Outputs, changes: dict[Any, Any]) -> Outputs:
    """A copy of the same type, so that `outputs.logits` works where it did."""
    if isinstance(outputs, tuple):
        values = [changes.get(place, value) for place, value in enumerate(outputs)]
        return getattr(outputs, "_make", tuple)(values)
    changed = copy.copy(outputs) if isinstance(outputs, dict | list) else dict(outputs)
    for key, value in changes.items():
        changed[key] = value
    return changed
