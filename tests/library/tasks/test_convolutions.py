import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.convolutions import backward_at
from fedwarden.tasks.relabelled_gradients import Probe, probe_gradients
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples

CLOSE = {"rtol": 1e-3, "atol": 1e-3}
CONVOLVE = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}


def gradients(model, tensors, places):
    """In every tensor: with the plain backward pass, and then with the sparing one."""
    found, wanted = [], {tensors[name]: at for name, at in places.items()}
    for backward in (torch.Tensor.backward, lambda loss: backward_at(loss, wanted)):
        for tensor in tensors.values():
            tensor.grad = None
        for _batch in range(2):
            backward(model().sin().sum())
        found.append({name: tensor.grad for name, tensor in tensors.items()})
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
    "in a pass of its own": lambda x, w: checkpoint(
        lambda x: functional.conv2d(x, w), functional.conv2d(x, w), use_reentrant=True
    ),
    "on inputs with no gradient": lambda x, w: functional.conv2d(x.detach(), w) + x.mean(),
    "on no samples": lambda x, w: functional.conv2d(x[:0], w).sum() + x,
    "with a derived bias": lambda x, w: functional.conv2d(x, w, x.mean((0, 2, 3))),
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


@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-12), (torch.bfloat16, 0.05)])
def test_long_inputs_keep_their_own_precision(dtype, error):
    drawn = leaves(0, x=(2, 16, 9000), w=(64, 16, 5), b=(64,))
    tensors = {name: one.detach().to(dtype).requires_grad_() for name, one in drawn.items()}
    at = np.arange(0, 5120, 200)

    plain, sparing = gradients(lambda: functional.conv1d(*tensors.values()), tensors, {"w": at})

    ours, true = sparing["w"].flatten()[at], plain["w"].flatten()[at]
    assert sparing["w"].count_nonzero() == len(at)
    assert (ours - true).norm() < error * true.norm()


class MaxNorm(nn.Conv1d):
    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, 2, 0, 1.0)
        return super().forward(x)


class Compiled(nn.Conv1d):
    def forward(self, x):
        return torch.compile(lambda y: y * y.sigmoid(), backend="eager", fullgraph=True)(
            super().forward(x)
        )


@pytest.mark.parametrize("layer", [nn.Conv1d, MaxNorm, Compiled])
def test_lessons_at_a_few_places_are_those_of_the_whole_gradient(layer):
    torch.manual_seed(0)
    model = nn.Sequential(*(layer(16, 16, 3) for _ in range(4)), nn.Flatten(), nn.Linear(32, 2))
    samples = Samples.of((torch.randn(8, 16, 10), torch.arange(8) % 2), "clean set")
    clean, rng = CleanSet(Runner(model), samples), np.random.default_rng(0)
    weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    probes = [Probe(np.arange(k, 8), k % 2, np.zeros(0, int)) for k in range(6)]
    few = {name: rng.choice(one.size, 2, replace=False) for name, one in weights.items()}
    every = {name: np.arange(one.size) for name, one in weights.items()}

    sparing, whole = (probe_gradients(clean, weights, probes, at, False) for at in (few, every))

    starts = np.cumsum([0, *map(len, every.values())])
    at = np.concatenate([start + one for start, one in zip(starts, few.values(), strict=False)])
    np.testing.assert_allclose(sparing, whole[:, at], atol=1e-6)
