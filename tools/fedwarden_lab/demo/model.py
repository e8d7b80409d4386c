"""The demo's model, as a factory that any service or worker can name."""

from torch import Tensor, nn

from fedwarden_lab.models import mlp

# Of the pixels of Fashion-MNIST's training set, on the scale from 0 to 1.
_MEAN, _DEVIATION = 0.286, 0.353


class _Standardise(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return (images - _MEAN) / _DEVIATION


def perceptron(channels: int = 1, size: int = 28, classes: int = 10) -> nn.Sequential:
    """784-64-10. It standardises its own input, so sites and the screen see the same pixels."""
    return nn.Sequential(_Standardise(), *mlp(channels, size, classes))
