"""What the simulator runs: data dealt to clients, a model, its task, and a training recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from fedwarden.tensors import Array
from fedwarden_lab.datasets import Examples, InputSpace
from fedwarden_lab.network import Network
from fedwarden_lab.tasks import Task
from fedwarden_lab.training import Recipe, Trainer


@dataclass(frozen=True, eq=False, kw_only=True)
class Federation:
    """Clients are numbered from 0. The clean, auxiliary and test sets are apart from all shards."""

    shards: Sequence[Examples]
    clean: Examples
    auxiliary: Examples
    """The clean set and any further images on which the screen is fitted."""
    test: Examples
    test_sites: Array | None = None
    """The client that each test row belongs to, if clients have test rows of their own."""
    inputs: InputSpace
    standardise: bool = False
    """Whether pixels are standardised, once attackers and the screen have seen them."""

    model: nn.Module
    """With its initial weights."""
    task: Task
    recipe: Recipe
    trainer: type[Trainer] = Trainer
    rounds: int
    per_round: int

    attackers: tuple[int, ...]
    """In an order such that a smaller share of attackers is a prefix of a larger one."""
    expected_attackers: int
    """The f that a server would configure: the mean number of attackers in a round."""
    noisy_client: int
    """The one that the setting `noisy_site` applies to. It would be the last to attack."""
    uncovered: tuple[int, ...] = ()
    """The clients whose source of data the clean set lacks. They never attack."""

    def make_trainer(self, device: str) -> Trainer:
        return self.trainer(Network(self.model, self.task, device), self.recipe)

    def standardised(self) -> "Federation":
        """Scale the shards, clean set and test set in place, to the clean set's mean 0 and SD 1."""
        mean, deviation = self.clean.x.mean(), self.clean.x.std() or np.float32(1)
        for samples in (*self.shards, self.clean, self.test):
            np.subtract(samples.x, mean, out=samples.x)
            np.multiply(samples.x, 1 / deviation, out=samples.x)
        black, white = float(-mean / deviation), float((1 - mean) / deviation)
        return replace(self, inputs=replace(self.inputs, black=black, white=white))
