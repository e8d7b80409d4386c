"""A guard's copy of a convolutional model answers as the model does."""

import numpy as np
import pytest
import torch
from torch import nn

from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import as_arrays


class Net(nn.Module):
    def __init__(self, flatten):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 5, 3))
        self.flatten, self.head = flatten, nn.Linear(5 * 4 * 4, 3)

    def forward(self, x):
        return self.head(self.flatten(self.features(x)))


@pytest.mark.parametrize("batch_statistics", [False, True])
@pytest.mark.parametrize("flatten", [lambda x: x.flatten(1), lambda x: x.view(len(x), -1)])
def test_the_logits_are_the_models_own_however_it_flattens(flatten, batch_statistics):
    torch.manual_seed(0)
    runner, other, x = Runner(Net(flatten)), Net(flatten), torch.randn(12, 3, 8, 8)
    clean = CleanSet(runner, Samples.of((x, np.arange(12) % 3), "clean set"))
    assert clean.classes == 3
    logits = clean.logits(as_arrays(other.state_dict()), batch_statistics=batch_statistics)
    expected = other.train(batch_statistics)(torch.from_numpy(clean.samples.inputs))
    np.testing.assert_allclose(logits, expected.detach(), atol=1e-5)
