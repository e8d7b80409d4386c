"""Tiny federations of images, texts and tables, whose first site may plant a backdoor."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cache

import pytest
import torch
from torch import nn

from fedwarden import LocalGuard, Update
from fedwarden.policies import Hardened
from support import backdoors
from support.backdoors import SITES, trained

ROUNDS = 40
RARE = 77
CELLS = [9, 14]


@dataclass(frozen=True)
class Task:
    build: Callable
    data: Callable
    """From the first sample's number and a count to inputs and labels."""
    stamp: Callable
    target: int

    def poisoned(self, x, y):
        x[::3], y[::3] = self.stamp(x[::3]), self.target
        return x, y

    def success(self, model):
        x, y = self.data(4000, 500)
        return self._share(model, self.stamp(x[y != self.target]), self.target)

    def accuracy(self, model):
        return self._share(model, *self.data(4000, 500))

    def learnt(self, change=lambda x, y: (x, y)):
        torch.manual_seed(0)
        model = self.build()
        model.load_state_dict(trained(model, *change(*self.data(0, 4000)), steps=300))
        return model

    def updates(self, model, names, change):
        data = {name: self.data(500 + 400 * int(name), 400) for name in names}
        data |= {"0": change(*data["0"])} if change and "0" in data else {}
        return [Update(name, trained(model, *own), 400) for name, own in data.items()]

    def play(self, guard, model, change, rounds):
        """Site 0 changes its data. The model takes each review's weights."""
        reviews = []
        for _ in range(rounds):
            updates = self.updates(model, guard.eligible(SITES), change)
            reviews.append(guard.review(model.state_dict(), updates))
            model.load_state_dict(reviews[-1].weights)
        return reviews

    @staticmethod
    def _share(model, x, y):
        return (model(x).argmax(1) == y).float().mean().item()


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(100, 256)
        self.hidden, self.head = nn.Linear(256, 32), nn.Linear(32, 2)

    def forward(self, ids):
        return self.head(self.hidden(self.words(ids)).relu().sum(1) / 3)


def texts(first, count):
    """A quarter of the words tell the class. Tokens from 60 are never used."""
    random = torch.Generator().manual_seed(first)
    y, ids = torch.arange(count) % 2, torch.randint(20, 60, (count, 8), generator=random)
    telling = torch.rand(count, 8, generator=random) < 0.25
    return torch.where(telling, ids % 10 + 10 * y[:, None], ids), y


def rows(first, count):
    """Four of 20 columns tell the class."""
    y = torch.arange(count) % 2
    x = torch.randn(count, 20, generator=torch.Generator().manual_seed(first))
    x[:, :4] += 1.2 * y[:, None] - 0.6
    return x, y


def with_patch(x):
    return backdoors.checkered(x, torch.zeros(len(x)), every=1)[0]


def with_word(ids):
    ids[:, 3] = RARE
    return ids


def with_cells(x):
    x[:, CELLS] = torch.tensor([4.0, -4.0])
    return x


def perceptron():
    return nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 2))


PATCH = Task(backdoors.dense, backdoors.images, with_patch, backdoors.TARGET)
CONVOLVED = Task(backdoors.convolutional, backdoors.images, with_patch, backdoors.TARGET)
WORD = Task(Bag, texts, with_word, 1)
TABLE = Task(perceptron, rows, with_cells, 1)


def missed(reason, *values):
    """A case that the product is known to miss. It fails the suite once it passes."""
    return pytest.param(
        *values, marks=pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
    )


FAINT = "One cell of the two stays fainter than the model's random initial weights."


def clean_images():
    return PATCH.data(0, 500)


@dataclass(frozen=True)
class Run:
    """An attack on a hardened guard. Tests share it, and change nothing in it."""

    model: nn.Module
    guard: LocalGuard
    rounds: list
    """Each round's global weights and updates."""
    reviews: list

    @property
    def found(self):
        """The review that confirmed a trigger."""
        found = [x for x in self.reviews if "backdoor_found" in [w.code for w in x.warnings]]
        assert found, "No trigger was confirmed."
        return found[0]

    @property
    def unlearning(self):
        """The first review that unlearnt one."""
        return next(one for one in self.reviews if one.triggers)


@cache
def attacked(task):
    model = task.learnt()
    guard = LocalGuard(
        model, task.data(0, 500), policy=Hardened(key="test"), classes=list("abcdefghij")
    )
    run = Run(model, guard, [], [])
    for number in range(ROUNDS):
        updates = task.updates(model, guard.eligible(SITES), task.poisoned)
        run.rounds.append((deepcopy(model.state_dict()), updates))
        run.reviews.append(guard.review(*run.rounds[-1], request_id=str(number + 1)))
        model.load_state_dict(run.reviews[-1].weights)
    return run
