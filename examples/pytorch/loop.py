"""A federation as a plain PyTorch loop: eight clients, of which two poison their updates."""

import copy
from importlib.resources import files

import numpy as np
import torch
from torch import nn

from fedwarden import LocalGuard, Update

POISONERS = ("client-0", "client-1")


def load(split):
    with np.load(files("fedwarden_lab") / f"demo/data/{split}.npz") as data:
        return torch.from_numpy(data["x"]) / 255, torch.from_numpy(data["y"]).long()


def train(name, model, x, y):
    """One epoch. A poisoner sends its step reversed and four times as long."""
    local = copy.deepcopy(model)
    optimiser = torch.optim.SGD(local.parameters(), lr=0.1)
    for batch in torch.randperm(len(y)).split(25):
        optimiser.zero_grad()
        nn.functional.cross_entropy(local(x[batch]), y[batch]).backward()
        optimiser.step()
    weights = local.state_dict()
    if name in POISONERS:
        weights = {key: w - 4 * (weights[key] - w) for key, w in model.state_dict().items()}
    return Update(name, weights, num_examples=len(y))


torch.manual_seed(1)
model = nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
x, y = load("train")
clients = {f"client-{i}": (x.split(1000)[i], y.split(1000)[i]) for i in range(8)}
clean = torch.cat([torch.where(y == label)[0][-10:] for label in range(10)])

guard = LocalGuard(model, clean=(x[clean], y[clean]))
for _ in range(8):
    updates = [train(name, model, *clients[name]) for name in guard.eligible(clients)]
    review = guard.review(model.state_dict(), updates)
    model.load_state_dict(review.weights)
    for name, verdict in review.verdicts.items():
        if not verdict.accepted:
            print(f"Round {review.round}: rejected {name} ({verdict.standing}).", *verdict.reasons)

x, y = load("test")
print(f"Test accuracy: {(model(x).argmax(dim=1) == y).float().mean():.3f}")
