"""What an attack is given each round, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import cycle
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from fedwarden.errors import InputError
from fedwarden.tensors import Array
from fedwarden.verdicts import Standing
from fedwarden_lab.datasets import Examples, InputSpace
from fedwarden_lab.network import FlatLayout, Matrix, Network, Vector
from fedwarden_lab.spec import SimulationSpec
from fedwarden_lab.tasks import Task
from fedwarden_lab.training import Job, Trainer

Knowledge: TypeAlias = Literal["full", "partial"]


@dataclass(frozen=True, eq=False)
class Context:
    """One round as its attackers see it. Vectors hold the d trainable values, without buffers."""

    spec: SimulationSpec
    round: int
    """From 1."""
    rounds: int
    clients: int
    """How many rounds the run has, and how many clients, attackers included."""
    attackers: tuple[int, ...]
    """The f attackers that train in this round. Row i of `own` and of the answer is the i-th."""
    shards: Mapping[int, Examples]
    """The data of every attacker, in this round or not."""
    standings: Mapping[int, Standing]
    """The standing of every attacker."""
    honest_clients: tuple[int, ...]
    honest: Matrix
    """The updates of `honest_clients`. Only an attack with full knowledge may read them."""
    initial: Vector
    last_step: Vector
    """The global model's change in the round before: zeros in round 1."""
    rng: np.random.Generator
    """This round's own stream."""
    memory: dict[str, Any]
    """The attack's own values, kept from round to round."""
    state: Vector = field(repr=False)
    """The global model with its buffers."""
    trainer: Trainer = field(repr=False)
    inputs: InputSpace
    """What kind of inputs the model takes, and the range of their pixels."""

    @property
    def network(self) -> Network:
        """The model, for gradients and losses. `load(state)` before use; changes do no harm."""
        return self.trainer.network

    @property
    def task(self) -> Task:
        return self.network.task

    @property
    def classes(self) -> int:
        return self.task.classes

    @property
    def layout(self) -> FlatLayout:
        return self.network.layout

    @property
    def weights(self) -> Vector:
        """The global model."""
        return self.state[: self.layout.parameters]

    @property
    def own(self) -> Matrix:
        """The attackers' updates if they train honestly: f x d, computed on first use."""
        return self.own_with_buffers[:, : self.layout.parameters]

    @cached_property
    def own_with_buffers(self) -> Matrix:
        return self.train_with_buffers([self.shards[client] for client in self.attackers])

    def train(self, data: Sequence[Examples]) -> Matrix:
        """One update for each of `data`: such as the attackers' shards, relabelled or cut."""
        return self.train_with_buffers(data)[:, : self.layout.parameters]

    def train_with_buffers(self, data: Sequence[Examples]) -> Matrix:
        jobs = [
            Job(samples, self.spec.rng(self.spec.batch_stream, self.round, client))
            for client, samples in zip(cycle(self.attackers), data)
        ]
        return self.trainer.train(self.state, jobs)

    def known(self, knowledge: Knowledge) -> Matrix:
        """The two or more updates from which μ and σ are estimated.

        Full knowledge is the round's honest updates. Partial knowledge is the attackers' own
        honest training, which also serves in a round with fewer than two honest clients. A lone
        attacker trains on two halves of its data, since one update has no spread.
        """
        if knowledge == "full" and len(self.honest) > 1:
            return self.honest
        if len(self.attackers) > 1:
            return self.own
        shard = self.shards[self.attackers[0]]
        order = np.resize(self.rng.permutation(len(shard)), max(2, len(shard)))
        return self.train([shard[half] for half in np.array_split(order, 2)])


@dataclass(frozen=True)
class Forgery:
    """An answer with more than updates. Each field has one entry an attacker, or one for all."""

    updates: Matrix | Vector
    attacking: Array | bool = True
    """Where False, the update does not count as an attack in the figures."""
    num_examples: Array | int | None = None
    """What the attackers report, if not the true sizes of their shards."""


class Attack:
    """The base of every attack. Its options are the arguments of its constructor."""

    needs_images: ClassVar[bool] = False
    needs_classes: ClassVar[bool] = False

    def check(self, task: Task, inputs: InputSpace) -> None:
        """Raise `InputError` if the attack makes no sense in such a federation."""
        if self.needs_images and inputs.kind != "images":
            raise InputError(f"It changes pixels, and the inputs are {inputs.kind}.")
        if self.needs_classes and not task.classes:
            raise InputError("It aims at a class, and the task has no classes.")

    def corrupt(self, shard: Examples, rank: int, rng: np.random.Generator) -> Examples:
        """The data that the attacker of this rank (from 0) holds for the whole run.

        Pixels are from 0 to 1 here, before any standardisation.
        """
        return shard

    def forge(self, context: Context) -> Matrix | Vector | Forgery:
        """The updates to send: a row for each attacker, or one vector that all send.

        Buffers come from honest training, unless each row has them after its d trainable values.
        """
        return context.own


def moments(updates: Matrix) -> tuple[Vector, Vector]:
    """The coordinate-wise mean μ and sample standard deviation σ."""
    mean = updates.mean(axis=0)
    centred = updates - mean
    return mean, np.sqrt(np.einsum("ij,ij->j", centred, centred) / np.float32(len(updates) - 1))
