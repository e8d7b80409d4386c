"""The calls that run a model, beside bare torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn

from benchmarks import models
from benchmarks.interfaces.cases import Case, Peer
from benchmarks.interfaces.commands import Shell
from fedwarden import LocalGuard, Update
from fedwarden_worker import Task
from fedwarden_worker.trainer import TorchTrainer

_WIDTH, _CLASSES, _SAMPLES, _BATCH, _UPDATES = 16, 4, 128, 32, 8


class _Block(nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + 0.01 * super().forward(x).tanh()


@dataclass(frozen=True)
class Network:
    layers: int

    def __str__(self) -> str:
        return f"a network of {2 * self.layers:,} tensors"

    def build(self) -> nn.Module:
        torch.manual_seed(0)
        blocks = (_Block(_WIDTH, _WIDTH) for _ in range(self.layers - 1))
        return nn.Sequential(*blocks, nn.Linear(_WIDTH, _CLASSES))


def cases(network: Network, shell: Shell) -> Iterator[Case]:
    model, bare = network.build(), network.build()
    x = np.random.default_rng(0).normal(size=(_SAMPLES, _WIDTH)).astype(np.float32)
    y = x[:, :_CLASSES].argmax(axis=1)
    inputs, targets, sgd = torch.tensor(x), torch.tensor(y), partial(torch.optim.SGD, lr=0.01)
    base = {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}

    def loss(rows: slice = slice(None)) -> torch.Tensor:
        return nn.functional.cross_entropy(bare(inputs[rows]), targets[rows])

    def epoch() -> None:
        optimizer = sgd(bare.parameters())
        for start in range(0, _SAMPLES, _BATCH):
            optimizer.zero_grad()
            loss(slice(start, start + _BATCH)).backward()
            optimizer.step()

    forward = Peer("a forward pass", torch.no_grad()(loss))
    before, task = float(forward.work()), Task(1, base, 0)
    trainer = TorchTrainer(model, x, y, sgd, batch_size=_BATCH, test=(x, y))
    yield Case(
        "`TorchTrainer.train`",
        partial(trainer.train, task),
        lambda result: result[1] == _SAMPLES and result[2]["loss"] < 1.05 * before,
        Peer("an epoch of bare torch", epoch),
    )
    yield Case(
        "`TorchTrainer.evaluate`",
        partial(trainer.evaluate, task),
        lambda result: np.isclose(result[1]["loss"], before, rtol=1e-3),
        forward,
    )
    updates = [Update(f"site-{k}", models.nearby(base, 1e-3, k), 100) for k in range(_UPDATES)]
    with LocalGuard(model, (x, y), test=(x, y)) as guard:
        yield Case(
            "`LocalGuard.evaluate`",
            partial(guard.evaluate, base),
            lambda score: np.isclose(score.loss, before, rtol=1e-3),
            forward,
        )
        yield Case(
            "`LocalGuard.review` with a clean set",
            partial(guard.review, base, updates),
            lambda review: len(review.merged) == _UPDATES,
            Peer("a forward and a backward pass", lambda: loss().backward()),
        )
