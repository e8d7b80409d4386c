"""The models, and made-up data for them. No timing here depends on what the values mean."""

from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from fedwarden.tensors import Array
from fedwarden_lab import models

CLASSES = 10


def resnet18() -> nn.Module:
    """The lab's ResNet-18 for CIFAR-10: 11.2 million values."""
    return models.resnet18(3, 32, CLASSES)


def small() -> nn.Module:
    layers = [nn.Conv2d(3, 64, 3, 2), nn.BatchNorm2d(64), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, CLASSES))


def dense(width: int, depth: int) -> nn.Module:
    """A perceptron on images of 32 x 32, with that many hidden layers."""
    sizes = [3 * 32 * 32, *[width] * depth]
    hidden = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(width, CLASSES))


_MODELS = {
    "resnet18": resnet18,
    "small": small,
    "million": partial(dense, 256, 4),
    "thirty_million": partial(dense, 2048, 7),
    "hundred_million": partial(dense, 2048, 24),
}


def build(name: str) -> nn.Module:
    torch.manual_seed(0)
    return _MODELS[name]()


def weights(name: str) -> dict[str, Array]:
    """The float tensors. With an integer counter among them, Flower's Krum would use float64."""
    state = build(name).state_dict()
    return {key: tensor.numpy() for key, tensor in state.items() if tensor.is_floating_point()}


def nearby(base: dict[str, Array], spread: float, seed: int) -> dict[str, Array]:
    """The model with uniform noise of that width added."""
    rng, moved = np.random.default_rng(seed), {}
    for name, array in base.items():
        moved[name] = values = rng.random(array.shape, np.float32)
        values -= 0.5
        values *= spread
        values += array
    return moved


def cancelling(base: dict[str, Array], spread: float, count: int) -> list[dict[str, Array]]:
    """Such models whose mean is `base`. So it is near convergence, where clients are suspects."""
    moved = [nearby(base, spread, seed) for seed in range(count)]
    for name, array in base.items():
        drift = sum(one[name] - array for one in moved) / count
        for one in moved:
            one[name] -= drift
    return moved


def images(count: int, size: int = 32) -> tuple[Array, Array]:
    pixels = np.random.default_rng(count).random((count, 3, size, size), np.float32)
    return pixels, np.arange(count) % CLASSES


def few_images() -> tuple[Array, Array]:
    """A clean set whose activations take next to no memory."""
    return images(2 * CLASSES, size=8)
