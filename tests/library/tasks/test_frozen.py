"""A guard that is handed a model tells by its values that the base was never loaded."""

import warnings

import pytest
import torch
from torch import nn

from fedwarden import LocalGuard


def base_of(kind):
    if kind == "convolution":
        return nn.Sequential(nn.Unflatten(1, (2, 8)), nn.Conv1d(2, 16, 8), nn.Flatten())
    if kind == "linear":
        return nn.Linear(16, 16)
    layer = nn.Linear(16, 16)  # As transformers begins one.
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.bias)
    return nn.Sequential(layer, nn.LayerNorm(16))


def cautions(model, carried):
    guard = LocalGuard(model, (torch.randn(20, 16), torch.arange(20) % 2))
    weights = {name: each for name, each in model.state_dict().items() if name[0] in carried}
    with warnings.catch_warnings(record=True, action="always") as found:
        for _ in range(2):
            guard.judge(weights, [])
    return [each for each in found if "never to have been loaded" in str(each.message)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["linear", "convolution", "transformer"])
def test_one_warning_names_a_base_that_is_neither_trained_nor_carried(kind, seed):
    torch.manual_seed(seed)
    model = nn.Sequential(base_of(kind), nn.Linear(16, 2))
    assert len(cautions(model, "1")) == 1
    assert cautions(model, "01") == []

    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(20):
        x = torch.randn(32, 16)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), (x[:, 0] > 0).long()).backward()
        optimizer.step()
    assert cautions(model, "1") == []
