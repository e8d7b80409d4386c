"""Eight sites that train one model on images or on a table. Any may have other data."""

import copy

import torch
from torch import nn

from fedwarden import Update
from support.backdoors import images

SITES = list("01234567")


def table(first, count):
    """Five classes, from 64 correlated columns."""
    hidden = torch.randn(count, 8, generator=torch.Generator().manual_seed(first))
    mixing = torch.randn(8, 64, generator=torch.Generator().manual_seed(1))
    noise = torch.randn(count, 64, generator=torch.Generator().manual_seed(first + 1))
    return hidden @ mixing / 3 + 0.3 * noise, hidden[:, :5].argmax(1)


def small_images(first, count):
    x, y = images(first, count)
    return nn.functional.avg_pool2d(x, 2).flatten(1), y


def perceptron(inputs, classes, *middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(inputs, 32), *middle, nn.ReLU(), nn.Linear(32, classes))


SETTINGS = {
    "images": (small_images, lambda: perceptron(196, 10)),
    "batch normalisation": (small_images, lambda: perceptron(196, 10, nn.BatchNorm1d(32))),
    "table": (table, lambda: perceptron(64, 5)),
}


def other_equipment(x, y):
    """The same things, with the inputs in another order."""
    return x[:, torch.randperm(x.shape[1], generator=torch.Generator().manual_seed(0))], y


def wrong_labels(x, y):
    return x, (y + 1) % (y.max() + 1)


class Sites:
    """`changes` maps a site to a function of its inputs and labels. Sites claim 200 by default."""

    def __init__(self, setting, changes, counts=None):
        source, build = SETTINGS[setting]
        self.model, self.clean, self.test = build(), source(0, 300), source(3000, 1000)
        self.counts = dict.fromkeys(SITES, 200) | (counts or {})
        self.data = {name: source(500 + 300 * int(name), 300) for name in SITES}
        self.data |= {name: change(*self.data[name]) for name, change in changes.items()}

    def play(self, guard, rounds):
        reviews = []
        for _ in range(rounds):
            updates = list(map(self.update, guard.eligible(list(self.data))))
            reviews.append(guard.review(self.model.state_dict(), updates))
            self.model.load_state_dict(reviews[-1].weights)
        return reviews

    def update(self, name):
        local, (x, y) = copy.deepcopy(self.model).train(), self.data[name]
        for rows in torch.randperm(len(y)).split(60):
            local.zero_grad()
            nn.functional.cross_entropy(local(x[rows]), y[rows]).backward()
            for tensor in local.parameters():
                tensor.data -= 0.1 * tensor.grad
        return Update(name, local.state_dict(), self.counts[name])

    @torch.no_grad()
    def loss(self, samples=None):
        x, y = samples or self.test
        return nn.functional.cross_entropy(self.model.eval()(x), y).item()
