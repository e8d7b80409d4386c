"""The architectures of the two papers, for any number of channels, image size and classes.

Every builder has the signature `(channels=1, size=28, classes=10)`, takes N x C x H x W
inputs and returns logits.
"""

import math
from collections.abc import Callable, Sequence

from torch import nn

from fedwarden.errors import InputError, needs_extra


def mlp(channels: int = 1, size: int = 28, classes: int = 10) -> nn.Sequential:
    """One hidden layer of 64 units: 784-64-10 on Fashion-MNIST."""
    return nn.Sequential(nn.Flatten(), *_dense([channels * size * size, 64, classes]))


def lenet(channels: int = 1, size: int = 28, classes: int = 10) -> nn.Sequential:
    """LeNet-5 with ReLU and max pooling. Images under 32 pixels wide are padded by 2."""
    _require_size("lenet", size, 12)
    padding = 2 if size < 32 else 0
    side = ((size + 2 * padding - 4) // 2 - 4) // 2
    # Pooling commutes with ReLU, and leaves it a quarter of the values.
    net = nn.Sequential(
        nn.Conv2d(channels, 6, 5, padding=padding),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(6, 16, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        *_dense([16 * side * side, 120, 84, classes]),
    )
    return _initialised(net)


def convnet(channels: int = 1, size: int = 28, classes: int = 10) -> nn.Sequential:
    """Three 3 x 3 convolutions of 16, 32 and 64 channels, each pooled, and two linear layers."""
    _require_size("convnet", size, 8)
    features = _convolutions(channels, [[16], [32], [64]], normalise=False)
    head = _dense([64 * math.ceil(size / 8) ** 2, 64, classes])
    return _initialised(nn.Sequential(*features, nn.Flatten(), *head))


def alexnet(channels: int = 1, size: int = 28, classes: int = 10) -> nn.Sequential:
    """AlexNet's five convolutions, with the 3 x 3 kernels that small images call for."""
    _require_size("alexnet", size, 8)
    features = _convolutions(channels, [[64], [192], [384, 256, 256]], normalise=False)
    head = _dense([1024, 1024, 1024, classes])
    return _initialised(nn.Sequential(*features, nn.AdaptiveAvgPool2d(2), nn.Flatten(), *head))


def vgg11(channels: int = 1, size: int = 28, classes: int = 10) -> nn.Sequential:
    """VGG-11 with batch normalisation and one linear layer on top."""
    return _vgg(channels, classes, depths=(1, 1, 2, 2, 2))


def vgg16(channels: int = 1, size: int = 28, classes: int = 10) -> nn.Sequential:
    """VGG-16 with batch normalisation and one linear layer on top."""
    return _vgg(channels, classes, depths=(2, 2, 3, 3, 3))


def resnet18(channels: int = 1, size: int = 28, classes: int = 10) -> nn.Module:
    """torchvision's ResNet-18. Up to 64 pixels it has a 3 x 3 stem that keeps the resolution."""
    with needs_extra("lab"):
        import torchvision

    net: nn.Module = torchvision.models.resnet18(num_classes=classes)
    if size <= 64:
        net.conv1 = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
        net.maxpool = nn.Identity()
    else:
        net.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
    return net


MODELS: dict[str, Callable[[int, int, int], nn.Module]] = {
    "mlp": mlp,
    "lenet": lenet,
    "convnet": convnet,
    "alexnet": alexnet,
    "vgg11": vgg11,
    "vgg16": vgg16,
    "resnet18": resnet18,
}


def _vgg(channels: int, classes: int, depths: Sequence[int]) -> nn.Sequential:
    widths = (64, 128, 256, 512, 512)
    stages = [[width] * depth for width, depth in zip(widths, depths, strict=True)]
    features = _convolutions(channels, stages, normalise=True)
    return nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes))


def _convolutions(
    channels: int, stages: Sequence[Sequence[int]], *, normalise: bool
) -> list[nn.Module]:
    """Stages of 3 x 3 convolutions. Each stage halves the image, rounding up."""
    layers: list[nn.Module] = []
    for stage in stages:
        for width in stage:
            convolution = nn.Conv2d(channels, width, 3, padding=1, bias=not normalise)
            layers += [convolution, *([nn.BatchNorm2d(width)] if normalise else []), nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool2d(2, ceil_mode=True))
    return layers


def _dense(widths: Sequence[int]) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Linear(widths[0], widths[1])]
    for index in range(1, len(widths) - 1):
        layers += [nn.ReLU(), nn.Linear(widths[index], widths[index + 1])]
    return layers


def _initialised(net: nn.Sequential) -> nn.Sequential:
    """He initialisation. From torch's default, SGD idles for many steps in a deep, plain net."""
    for layer in net:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return net


def _require_size(name: str, size: int, least: int) -> None:
    if size < least:
        raise InputError(f"{name} needs images of at least {least} pixels a side; got {size}.")
