import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from fedwarden.tasks.convolutions import only_at

CLOSE = {"rtol": 1e-3, "atol": 1e-3}
CONVOLVE = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}


def gradients(model, tensors, places):
    """In every tensor: with the plain backward pass, and then with the sparing one."""
    found = []
    for wanted in ({}, places):
        with only_at(tensors, wanted):
            loss = model().sin().sum()
            found.append(
                dict(zip(tensors, torch.autograd.grad(loss, tensors.values()), strict=True))
            )
    return found


def leaves(seed, **shapes):
    random = torch.Generator().manual_seed(seed)
    return {
        name: (0.2 * torch.randn(shape, generator=random)).requires_grad_()
        for name, shape in shapes.items()
    }


@pytest.mark.parametrize("seed", range(40))
def test_any_convolution_has_its_true_gradient_at_the_places_and_none_elsewhere(seed):
    rng = np.random.default_rng(seed)
    axes, groups = int(rng.integers(1, 4)), int(rng.choice([1, 2, 4]))
    taps, stride, dilation = rng.integers(1, 4, (3, axes)).tolist()
    padding, sides = rng.integers(0, 3, axes).tolist(), rng.integers(7, 10, axes).tolist()
    tensors = leaves(seed, x=(3, 16 * groups, *sides), w=(32, 16, *taps), b=(32,))
    if axes == 2 and seed % 2:
        tensors["w"].data = tensors["w"].data.contiguous(memory_format=torch.channels_last)
    at = rng.choice(tensors["w"].numel(), 4, replace=False)

    plain, sparing = gradients(
        lambda: CONVOLVE[axes](*tensors.values(), stride, padding, dilation, groups).relu_(),
        tensors,
        {"w": at},
    )

    expected = torch.zeros(plain["w"].numel())
    expected[at] = plain["w"].flatten()[at]
    torch.testing.assert_close(sparing, plain | {"w": expected.view_as(plain["w"])}, **CLOSE)


USES = {
    "twice": lambda x, w: functional.conv2d(functional.conv2d(x, w), w),
    "transposed": functional.conv_transpose2d,
    "with its axes swapped": lambda x, w: functional.conv2d(x, w.transpose(0, 1)),
    "standardised": lambda x, w: functional.conv2d(x, w - w.mean((1, 2, 3), keepdim=True)),
    "also outside a convolution": lambda x, w: functional.conv2d(x, w) + w.square().mean(),
    "padded to the same size": lambda x, w: functional.conv2d(x, w, padding="same"),
    "recomputed": lambda x, w: checkpoint(functional.conv2d, x, w, use_reentrant=False),
    "in a module": lambda x, w: torch.func.functional_call(
        nn.Conv2d(16, 16, 3, padding=1, padding_mode="reflect", bias=False), {"weight": w}, x
    ),
}


@pytest.mark.parametrize("use", USES)
def test_the_places_are_right_however_a_model_uses_the_weight(use):
    tensors, at = leaves(0, x=(2, 16, 6, 6), w=(16, 16, 3, 3)), np.arange(5, 2304, 200)

    plain, sparing = gradients(lambda: USES[use](*tensors.values()), tensors, {"w": at})

    torch.testing.assert_close(sparing["w"].flatten()[at], plain["w"].flatten()[at], **CLOSE)
    torch.testing.assert_close(sparing["x"], plain["x"], **CLOSE)
