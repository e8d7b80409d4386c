"""What an attack is given each round, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from fedwarden.tensors import Array
from fedwarden.verdicts import Standing
from fedwarden_lab.datasets import Examples, Shades
from fedwarden_lab.network import Matrix, Network, Offsets, Vector
from fedwarden_lab.spec import RunSpec
from fedwarden_lab.training import Job, Trainer

Knowledge: TypeAlias = Literal["full", "partial"]


@dataclass(frozen=True, eq=False)
class Context:
    """One round as its attackers see it. Vectors hold the d trainable values, without buffers."""

    spec: RunSpec
    round: int
    """From 1."""
    attackers: tuple[int, ...]
    """The f attackers that train in this round. Row i of `own` and of the answer is the i-th."""
    shards: Mapping[int, Examples]
    """The data of every attacker, in this round or not."""
    standings: Mapping[int, Standing]
    """The standing of every attacker."""
    classes: int
    honest_clients: tuple[int, ...]
    honest: Matrix
    """The updates of `honest_clients`. Only an attack with full knowledge may read them."""
    initial: Vector
    last_step: Vector
    """The global model's change in the round before: zeros in round 1."""
    rng: np.random.Generator
    """This round's own stream."""
    memory: dict[str, Any]
    """The attack's notes, kept from round to round."""
    state: Vector = field(repr=False)
    """The global model with its buffers."""
    trainer: Trainer = field(repr=False)
    shades: Shades = field(default_factory=Shades)

    @property
    def network(self) -> Network:
        """The model, for gradients and losses. `load(state)` before use; changes do no harm."""
        return self.trainer.network

    @property
    def layout(self) -> Offsets:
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
        return self._train(self.attackers, [self.shards[client] for client in self.attackers])

    def train(self, data: Sequence[Examples]) -> Matrix:
        """One update for each of `data`: such as the attackers' shards, relabelled or cut."""
        clients = [self.attackers[index % len(self.attackers)] for index in range(len(data))]
        return self._train(clients, data)[:, : self.layout.parameters]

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

    def _train(self, clients: Sequence[int], data: Sequence[Examples]) -> Matrix:
        jobs = [
            Job(samples, self.spec.rng("batches", self.round, client))
            for client, samples in zip(clients, data, strict=True)
        ]
        return self.trainer.train(self.state, jobs)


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

    def corrupt(self, shard: Examples, rank: int, rng: np.random.Generator) -> Examples:
        """The data that the attacker of this rank (from 0) holds for the whole run.

        Pixels are from 0 to 1 here, before any standardisation.
        """
        return shard

    def forge(self, context: Context) -> Matrix | Vector | Forgery:
        """The updates to send: a row for each attacker, or one vector that all send."""
        return context.own


def moments(updates: Matrix) -> tuple[Vector, Vector]:
    """The coordinate-wise mean μ and sample standard deviation σ."""
    mean = updates.mean(axis=0)
    centred = updates - mean
    return mean, np.sqrt(np.einsum("ij,ij->j", centred, centred) / np.float32(len(updates) - 1))
