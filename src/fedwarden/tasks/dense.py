"""An image model's first wide dense layer, where a trigger is one direction of the inputs."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fedwarden.errors import InputError, needs_extra
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.gradients import input_gradient
from fedwarden.tasks.runner import Tensors
from fedwarden.tensors import Array, Arrays, as_torch

with needs_extra("detector"):
    import torch

_INPUTS = range(128, 8193)
"""With fewer, the clean set lacks no direction. More would take too long."""
_LEAST_OUTPUTS = 32
"""With fewer, every update has one leading direction."""
_SAMPLES = 512
_FEW = slice(0, 32)


@dataclass(frozen=True)
class DenseLayer:
    """The layer, in the global model. It may follow convolutions."""

    clean: CleanSet
    module: str
    weight: str
    bias: str
    """Those two as the round names them."""
    tensors: Tensors
    batch_statistics: bool
    inputs: Array
    """N x D, for some clean samples."""

    @classmethod
    def of(
        cls, clean: CleanSet, weights: Arrays, parameters: Collection[str], batch_statistics: bool
    ) -> "DenseLayer | None":
        """None unless the inputs are images, and the parameters hold such a layer with its bias."""
        images, runner = clean.samples.inputs, clean.runner
        if isinstance(images, dict) or images.ndim not in (3, 4) or images.dtype.kind != "f":
            return None
        for module, weight, bias in runner.dense_layers(weights):
            shape = weights[weight].shape
            wide = len(shape) == 2 and shape[0] >= _LEAST_OUTPUTS and shape[1] in _INPUTS
            if wide and weight in parameters and bias in parameters:
                tensors = runner.tensors(weights)
                inputs = _inputs(clean, module, shape[1], tensors, batch_statistics)
                if inputs is None:
                    return None
                return cls(clean, module, weight, bias, tensors, batch_statistics, inputs)
        return None

    @torch.no_grad()
    def response(self, units: Array, shift: Array) -> Array:
        """How each class's score changes as those of the layer's outputs move that way."""
        runner, scores = self.clean.runner, []
        for sign in (1, -1):
            bias = self.tensors[self.bias].clone()
            bias[units] += sign * as_torch(shift).to(bias)
            tensors = self.tensors | {self.bias: bias}
            outputs = runner.forward(tensors, self.clean.samples, _FEW, self.batch_statistics)
            scores.append(self.clean.objective.scores(outputs).mean(dim=0).numpy(force=True))
        change = np.nan_to_num(scores[0] - scores[1])
        return np.asarray(change - change.mean())

    def pixels(self, direction: Array) -> Array:
        """The change of an image that moves the layer's inputs that way, to first order.

        It is zero where torch cannot tell, as for a model that prepares its images with NumPy.
        """
        runner, samples = self.clean.runner, self.clean.samples
        assert not isinstance(samples.inputs, dict)
        shape = samples.inputs.shape[1:]
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            runner.recording_inputs(self.module) as seen,
        ):
            tensors = {name: tensor.clone() for name, tensor in self.tensors.items()}

            def along(_: object) -> torch.Tensor:
                inputs = seen[0] if seen else torch.zeros(len(direction))
                return (inputs @ as_torch(direction).to(inputs)).sum()

            try:
                gradient = input_gradient(
                    runner, tensors, samples, _FEW, along, self.batch_statistics
                )
            except InputError:
                return np.zeros(shape)
        return gradient.reshape(shape)


@torch.no_grad()
def _inputs(
    clean: CleanSet, module: str, width: int, tensors: Tensors, batch_statistics: bool
) -> Array | None:
    """None unless the layer reads one row for each image, as it does not with tokens or pixels."""
    some, parts = clean.samples.take(slice(_SAMPLES)), []
    for rows in some.batches():
        with clean.runner.recording_inputs(module) as seen:
            clean.runner.forward(tensors, some, rows, batch_statistics)
        if not seen or seen[0].shape != (rows.stop - rows.start, width):
            return None
        parts.append(seen[0])
    return torch.cat(parts).float().nan_to_num(0, 0, 0).numpy(force=True)
