"""A torch module seen as one flat float32 vector, which is what attacks and defences work on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedwarden.tensors import Array
from fedwarden_lab.datasets import Examples
from fedwarden_lab.tasks import Task

Vector: TypeAlias = NDArray[np.float32]
Matrix: TypeAlias = NDArray[np.float32]
"""One vector a row."""
Inputs: TypeAlias = torch.Tensor | dict[str, torch.Tensor]

EVALUATION_BATCH = 250


@dataclass(frozen=True)
class FlatLayout:
    """Where each float tensor lies in the vector: the parameters first, then the buffers."""

    shapes: Mapping[str, tuple[int, ...]]
    columns: Mapping[str, slice]
    parameters: int
    """The number of trainable values."""

    @property
    def buffers(self) -> list[str]:
        return [name for name, columns in self.columns.items() if columns.stop > self.parameters]

    def split(self, vector: Vector) -> dict[str, Array]:
        """Named views of a vector, with or without its buffers."""
        return {
            name: vector[columns].reshape(self.shapes[name])
            for name, columns in self.columns.items()
            if columns.stop <= len(vector)
        }

    def join(self, tensors: Mapping[str, Array]) -> Vector:
        return np.concatenate([tensors[name].ravel() for name in self.columns], dtype=np.float32)


class Network:
    """A module on a device, into which any vector of its layout can be loaded.

    Frozen parameters and integer buffers are not part of the vector.
    """

    def __init__(self, module: nn.Module, task: Task, device: str = "cpu") -> None:
        self.task, self.device = task, torch.device(device)
        self.module = module.to(self.device)
        trained = {name: each for name, each in module.named_parameters() if each.requires_grad}
        buffers = {name: each for name, each in module.named_buffers() if each.is_floating_point()}
        self.parameters = list(trained.values())
        self._tensors: dict[str, torch.Tensor] = {**trained, **buffers}
        columns, end = {}, 0
        for name, tensor in self._tensors.items():
            columns[name] = slice(end, end := end + tensor.numel())
        shapes = {name: tuple(tensor.shape) for name, tensor in self._tensors.items()}
        self.layout = FlatLayout(shapes, columns, sum(each.numel() for each in self.parameters))

    def tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)

    def inputs(self, x: Array) -> Inputs:
        """A tensor, or keyword arguments from the fields of a structured array."""
        names = x.dtype.names
        return {name: self.tensor(x[name].copy()) for name in names} if names else self.tensor(x)

    def forward(self, x: Inputs) -> torch.Tensor:
        outputs: torch.Tensor = self.module(**x) if isinstance(x, dict) else self.module(x)
        return outputs

    @torch.no_grad()
    def load(self, weights: Vector) -> None:
        for name, values in self.layout.split(weights).items():
            self._tensors[name].copy_(torch.from_numpy(values))

    def weights(self) -> Vector:
        return self.layout.join({k: v.numpy(force=True) for k, v in self._tensors.items()})

    @torch.no_grad()
    def predict(self, weights: Vector, x: Array) -> torch.Tensor:
        """The outputs of the model with these weights, in evaluation mode."""
        self.load(weights)
        self.module.eval()
        batches = np.split(x, np.arange(EVALUATION_BATCH, len(x), EVALUATION_BATCH))
        return torch.cat([self.forward(self.inputs(batch)) for batch in batches])

    def score(self, weights: Vector, samples: Examples) -> float:
        return self.task.score(self.predict(weights, samples.x).numpy(force=True), samples.y)

    def loss(self, weights: Vector, samples: Examples) -> float:
        return float(self.task.loss(self.predict(weights, samples.x), self.tensor(samples.y)))

    def gradient(self, weights: Vector, samples: Examples) -> Vector:
        """The gradient of the loss in the trainable values, in evaluation mode."""
        self.load(weights)
        self.module.eval()
        # cuDNN differentiates a recurrent layer only in training mode.
        with torch.backends.cudnn.flags(enabled=False):
            loss = self.task.loss(self.forward(self.inputs(samples.x)), self.tensor(samples.y))
            parts = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return np.concatenate([part.numpy(force=True).ravel() for part in parts])
