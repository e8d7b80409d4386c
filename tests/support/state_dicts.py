"""Models whose `state_dict` holds more than weights."""

import copy

import torch
from torch import nn
from torch.ao import quantization


class Noted(nn.Linear):
    """A layer with extra state."""

    note = "as built"

    def get_extra_state(self):
        return {"note": self.note}

    def set_extra_state(self, state):
        self.note = state["note"]


def plain():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), Noted(8, 2))


def observed(backend="qnnpack"):
    """Ready for quantisation-aware training. For "x86" the observers size themselves by channel."""
    torch.manual_seed(0)
    model = nn.Sequential(quantization.QuantStub(), nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    model.qconfig = quantization.get_default_qat_qconfig(backend)
    return quantization.prepare_qat(model)


def data(seed=99):
    x = torch.rand(200, 4, generator=torch.Generator().manual_seed(seed)) * 2 - 1
    return x, (x[:, 0] > 0).long()


def trained(model, seed):
    """A copy of the model, four steps on."""
    model = copy.deepcopy(model).train()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in zip(*(each.chunk(4) for each in data(seed)), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model
