"""An image model's first wide dense layer, where a trigger is one direction of the inputs."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fedwarden.errors import needs_extra
from fedwarden.names import translation
from fedwarden.tasks.cleanset import CleanSet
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
    def of(cls, clean: CleanSet, weights: Arrays, batch_statistics: bool) -> "DenseLayer | None":
        """None unless the inputs are images, and rounds carry such a layer with its bias."""
        images, runner = clean.samples.inputs, clean.runner
        if isinstance(images, dict) or images.ndim not in (3, 4) or images.dtype.kind != "f":
            return None
        for module, layer in runner.dense_layers().items():
            ours = [f"{module}.{part}".lstrip(".") for part in ("weight", "bias")]
            weight, bias = translation(ours, weights).values()
            wide = layer.in_features in _INPUTS and layer.out_features >= _LEAST_OUTPUTS
            if wide and weight in weights and bias in weights:
                tensors, some = runner.tensors(weights), clean.samples.take(slice(_SAMPLES))
                tap = partial(runner.tap, module, tensors, some, batch_statistics=batch_statistics)
                with torch.no_grad():
                    parts = [tap(rows)[1] for rows in some.batches()]
                # A layer that reads tokens or pixels has no one row for an image.
                if parts[0] is not None and parts[0].ndim == 2 == len(weights[weight].shape):
                    inputs = torch.cat([part for part in parts if part is not None]).float()
                    found = inputs.nan_to_num(0, 0, 0).numpy(force=True)
                    return cls(clean, module, weight, bias, tensors, batch_statistics, found)
                return None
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
        """The change of an image that moves the layer's inputs that way, to first order."""
        runner, samples = self.clean.runner, self.clean.samples
        with torch.inference_mode(False), torch.enable_grad():
            tensors = {name: tensor.clone() for name, tensor in self.tensors.items()}
            images, inputs = runner.tap(self.module, tensors, samples, _FEW, self.batch_statistics)
            if inputs is None or not inputs.requires_grad:
                return np.zeros(images.shape[1:])
            along = (inputs @ as_torch(direction).to(inputs)).sum()
            (slope,) = torch.autograd.grad(along, images, materialize_grads=True)
        return slope.float().nan_to_num(0, 0, 0).mean(dim=0).numpy(force=True)
