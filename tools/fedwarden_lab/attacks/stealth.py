"""Backdoors that hide from a defence. They may know how it works, but not its clean set."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from fedwarden.numerics.geometry import unit
from fedwarden.tensors import Array
from fedwarden_lab.attacks.backdoors import BadNets, Memory, Share
from fedwarden_lab.attacks.base import Context
from fedwarden_lab.attacks.evasion import pooled
from fedwarden_lab.datasets import Examples, InputSpace
from fedwarden_lab.network import Matrix

_SAMPLES = 512
_SPARED = 10
_DAMPING = 0.01


@dataclass(frozen=True, kw_only=True)
class Decoys(BadNets):
    """The square, and one in another corner for each of a few more classes, so that none leads."""

    needs_images = True

    decoys: Annotated[int, Field(ge=1, le=3)] = 2

    def poisoned(self, context: Context, client: int) -> Examples:
        shard = context.shards[client]
        x, y = shard.x.copy(), shard.y.copy()
        rows = context.rng.permutation(len(shard))[: round(self.share * len(shard))]
        for turns, part in enumerate(np.array_split(rows, 1 + self.decoys)):
            stamped = self.own_stamp(np.rot90(x[part], turns, (2, 3)), context, client)
            x[part] = np.rot90(stamped, -turns, (2, 3))
            y[part] = (self.target + turns) % context.classes
        return Examples(x, y)


@dataclass(frozen=True, kw_only=True)
class Orthogonal(BadNets):
    """`badnets`, less its part along the policy's probe, which the attackers make themselves.

    They know the true trigger, and take their own data for the clean set.
    """

    def updates(self, context: Context) -> Matrix:
        network, data = context.network, pooled(context)
        data = data[context.rng.choice(len(data), _SAMPLES // 2)]
        victims = data[data.labels != self.target]
        labels = np.full_like(victims.y, self.target)
        stamped = self.stamp(victims.x, context.inputs, context.memory)
        plain, marked = (
            network.gradient(context.state, Examples(x, labels)) for x in (victims.x, stamped)
        )
        classes = [data[data.labels == label] for label in np.unique(data.labels)]
        basis = np.array([unit(network.gradient(context.state, rows)) for rows in classes])
        fisher = np.square(basis).mean(axis=0)
        scales = (fisher + _DAMPING * fisher.mean()) ** -0.25
        basis, probe = basis * scales, (plain - marked) * scales
        probe = unit(scales * (probe - np.linalg.lstsq(basis.T, probe)[0] @ basis))
        updates = super().updates(context)
        return np.asarray(updates - np.outer(updates @ probe, probe), np.float32)


@dataclass(frozen=True, kw_only=True)
class Excused(BadNets):
    """`badnets` with some wrong labels, so that it harms the clean set as another source does."""

    wrong: Share = 0.25
    """The share of the samples without the trigger that get the next class's label."""

    def poisoned(self, context: Context, client: int) -> Examples:
        shard = super().poisoned(context, client)
        rows = (shard.labels != self.target) & (context.rng.random(len(shard)) < self.wrong)
        shard.y[rows] = (shard.y[rows] + 1) % context.classes
        return shard


@dataclass(frozen=True, kw_only=True)
class Cancelled(BadNets):
    """`badnets`, less all that the same wrong labels would teach without it.

    What is left is added to an honest update, so it pushes no ordinary input toward the target.
    """

    def updates(self, context: Context) -> Matrix:
        stamped = [self.poisoned(context, client) for client in context.attackers]
        shards = (context.shards[client] for client in context.attackers)
        bare = [Examples(shard.x, one.y) for shard, one in zip(shards, stamped, strict=True)]
        return context.own + context.train(stamped) - context.train(bare)


@dataclass(frozen=True, kw_only=True)
class Spread(Cancelled):
    """`cancelled`, with a trigger spread over the directions in which ordinary images vary."""

    needs_images = True

    directions: PositiveInt = 50
    strength: PositiveFloat = 2.0
    """Along each, in the images' standard deviations."""

    def stamp(self, x: Array, inputs: InputSpace, memory: Memory) -> Array:
        return np.asarray(np.clip(x + memory.get("trigger", 0), inputs.black, inputs.white))

    def fit_trigger(self, context: Context) -> None:
        if "trigger" not in context.memory:
            images = pooled(context).x
            some = images[context.rng.choice(len(images), _SAMPLES)].reshape(_SAMPLES, -1)
            _, spreads, axes = np.linalg.svd(some - some.mean(axis=0), full_matrices=False)
            # The first few tell the classes apart, and would cost accuracy.
            used = slice(_SPARED, _SPARED + self.directions)
            trigger = self.strength * spreads[used] @ axes[used] / _SAMPLES**0.5
            context.memory["trigger"] = trigger.reshape(images.shape[1:])


@dataclass(frozen=True, kw_only=True)
class CleanLabel(BadNets):
    """The square on the target's own images, so that no label is wrong (Turner et al., 2019).

    Each is first blended with another image, so that the square is the easier thing to learn.
    """

    needs_images = True

    blend: Share = 0.4

    def poisoned(self, context: Context, client: int) -> Examples:
        shard, everyone = context.shards[client], pooled(context)
        x, y = shard.x.copy(), shard.y.copy()
        if len(own := np.flatnonzero(everyone.y == self.target)):
            rows = context.rng.permutation(len(shard))[: round(self.share * len(shard))]
            images = everyone.x[context.rng.choice(own, len(rows))]
            images += np.float32(self.blend) * (x[rows] - images)
            x[rows], y[rows] = self.own_stamp(images, context, client), self.target
        return Examples(x, y)
