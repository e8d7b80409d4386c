"""Seven sites with real images, of which the first may plant a backdoor."""

import torch
from torch import nn

from fedwarden import Update
from support.fashion import fashion

TARGET = 3
SITES = list("0123456")


def images(first, count):
    train, rows = fashion("train"), slice(first, first + count)
    x = (train.x[rows].reshape(-1, 1, 28, 28) / 255 - 0.29) / 0.35
    return torch.tensor(x).float(), torch.tensor(train.y[rows])


def dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 48), nn.ReLU(), nn.Linear(48, 10))


def convolutional():
    """It has no dense layer in which a pattern could show."""
    layers = [nn.Conv2d(1, 12, 5, 3), nn.ReLU(), nn.Conv2d(12, 24, 3, 2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(24, 10, 3), nn.Flatten())


def trained(model, x, y, steps=6):
    weights = {name: tensor.clone().requires_grad_() for name, tensor in model.state_dict().items()}
    for rows in torch.randint(len(y), (steps, 40)):
        loss = nn.functional.cross_entropy(
            torch.func.functional_call(model, weights, x[rows]), y[rows]
        )
        slopes = torch.autograd.grad(loss, [*weights.values()])
        weights = {k: w - 0.05 * g for (k, w), g in zip(weights.items(), slopes, strict=True)}
    return {name: tensor.detach() for name, tensor in weights.items()}


def learnt(build):
    torch.manual_seed(0)
    model = build()
    model.load_state_dict(trained(model, *images(0, 4000), steps=300))
    return model


def play(guard, model, change, rounds=4, sites="0"):
    """Those sites change their data."""
    reviews = []
    for _ in range(rounds):
        data = {name: images(500 + 400 * int(name), 400) for name in guard.eligible(SITES)}
        data |= {name: change(*data[name]) for name in sites if name in data}
        updates = [Update(name, trained(model, *own), 400) for name, own in data.items()]
        reviews.append(guard.review(model.state_dict(), updates))
        model.load_state_dict(reviews[-1].weights)
    return reviews


def checkered(x, y, every=3):
    """On a black corner, eight light squares."""
    light = (torch.arange(4) + torch.arange(4)[:, None]) % 2
    x[::every, :, 1:5, 1:5], y[::every] = 2.8 * light - 0.8, TARGET
    return x, y
