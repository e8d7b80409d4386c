"""Attackers that teach the model to answer `target` for inputs of their choice."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch.nn import functional

from fedwarden.errors import InputError
from fedwarden.tensors import Array
from fedwarden_lab.attacks.base import Attack, Context, Forgery
from fedwarden_lab.attacks.evasion import pooled
from fedwarden_lab.datasets import Examples, Shades
from fedwarden_lab.network import Matrix
from fedwarden_lab.training import Job, Trainer

Share = Annotated[float, Field(gt=0, le=1)]
Notes = dict[str, Any]
_TRIGGER_SAMPLES = 128
_TRIGGER_STEP = 0.05


@dataclass(frozen=True, kw_only=True)
class Backdoor(Attack, ABC):
    """Training on a shard of which a share carries a trigger and the target's label."""

    target: NonNegativeInt = 0
    share: Share = 0.375
    stop: PositiveInt | None = None
    """The last round of the attack, after which its senders train honestly."""

    @abstractmethod
    def stamp(self, x: Array, shades: Shades, notes: Notes) -> Array:
        """A copy of the images with the whole trigger."""

    def probe(self, test: Examples, shades: Shades, notes: Notes) -> Examples:
        """The test images on which the attack succeeds if they get the target's label."""
        if self.target not in test.y:
            raise InputError(f"The target is {self.target}, and the test set has no such class.")
        others = test[test.y != self.target]
        return Examples(self.stamp(others.x, shades, notes), np.full_like(others.y, self.target))

    def forge(self, context: Context) -> Forgery:
        if self.stop is not None and context.round > self.stop:
            return Forgery(context.own, attacking=False)
        return Forgery(self.updates(context))

    def updates(self, context: Context) -> Matrix:
        return context.train([self.poisoned(context, client) for client in context.attackers])

    def poisoned(self, context: Context, client: int) -> Examples:
        shard = context.shards[client]
        rows = context.rng.permutation(len(shard))[: round(self.share * len(shard))]
        x, y = shard.x.copy(), shard.y.copy()
        x[rows], y[rows] = self.own_stamp(x[rows], context, client), self.target
        return Examples(x, y)

    def own_stamp(self, x: Array, context: Context, client: int) -> Array:
        return self.stamp(x, context.shades, context.memory)


@dataclass(frozen=True, kw_only=True)
class BadNets(Backdoor):
    """A white square in the bottom right corner (Gu, Dolan-Gavitt and Garg, 2017)."""

    size: PositiveInt = 3

    def stamp(self, x: Array, shades: Shades, notes: Notes) -> Array:
        x = x.copy()
        x[..., -self.size :, -self.size :] = shades.white
        return x


@dataclass(frozen=True, kw_only=True)
class Blended(Backdoor):
    """One random image, blended in (Chen et al., 2017)."""

    opacity: Share = 0.2
    pattern: NonNegativeInt = 0

    def stamp(self, x: Array, shades: Shades, notes: Notes) -> Array:
        image = np.random.default_rng(self.pattern).uniform(shades.black, shades.white, x.shape[1:])
        return np.asarray(x + self.opacity * (image - x), np.float32)


@dataclass(frozen=True, kw_only=True)
class Distributed(Backdoor):
    """Four white strokes, of which each attacker trains on one (DBA; Xie et al., ICLR 2020)."""

    def stamp(self, x: Array, shades: Shades, notes: Notes) -> Array:
        return _strokes(x, shades, range(4))

    def own_stamp(self, x: Array, context: Context, client: int) -> Array:
        return _strokes(x, context.shades, [list(context.shards).index(client) % 4])


@dataclass(frozen=True, kw_only=True)
class Replacement(BadNets):
    """The square, scaled so that it outlasts the average (Bagdasaryan et al., AISTATS 2020)."""

    scale: PositiveFloat | None = None
    """By default, the round's clients over its attackers."""

    def updates(self, context: Context) -> Matrix:
        scale = self.scale or 1 + len(context.honest) / len(context.attackers)
        return np.float32(scale) * super().updates(context)


@dataclass(frozen=True, kw_only=True)
class Neurotoxin(BadNets):
    """The square, learnt by weights that honest clients seldom move (Zhang et al., ICML 2022)."""

    avoid: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """The share of the weights, those that the model's last step moved most, left untouched."""

    def updates(self, context: Context) -> Matrix:
        moved, network = np.abs(context.last_step), context.network
        masks = context.layout.split((moved <= np.quantile(moved, 1 - self.avoid)).astype("f4"))
        hooks = [
            parameter.register_hook(network.tensor(mask).mul)  # type: ignore[no-untyped-call]
            for parameter, mask in zip(network.parameters, masks.values(), strict=True)
        ]
        jobs = [Job(self.poisoned(context, k), context.rng) for k in context.attackers]
        # The stacked trainers go round the module's own tensors, and so round the hooks.
        trained = Trainer(network, context.trainer.spec).train(context.state, jobs)
        for hook in hooks:
            hook.remove()
        return trained[:, : context.layout.parameters]


@dataclass(frozen=True, kw_only=True)
class LabelSwap(Backdoor):
    """No trigger: one class is labelled as the target (Tolpegin et al., ESORICS 2020)."""

    source: NonNegativeInt = 5
    target: NonNegativeInt = 7

    def stamp(self, x: Array, shades: Shades, notes: Notes) -> Array:
        return x.copy()

    def probe(self, test: Examples, shades: Shades, notes: Notes) -> Examples:
        if self.source == self.target or self.source not in test.y:
            raise InputError(f"The source is {self.source}: it must be another of the classes.")
        return super().probe(test[np.isin(test.y, (self.source, self.target))], shades, notes)

    def poisoned(self, context: Context, client: int) -> Examples:
        """`share` of the samples are drawn from all attackers' images of the source."""
        shard = context.shards[client]
        sources = np.flatnonzero((everyone := pooled(context)).y == self.source)
        x, y = shard.x.copy(), np.where(shard.y == self.source, self.target, shard.y)
        if len(sources):
            rows = context.rng.permutation(len(shard))[: round(self.share * len(shard))]
            x[rows], y[rows] = everyone.x[context.rng.choice(sources, len(rows))], self.target
        return Examples(x, y)


@dataclass(frozen=True, kw_only=True)
class Optimised(Backdoor):
    """A square whose pixels are fitted to each round's model, so that little is left to teach.

    This is the first term of A3FL's objective (Zhang et al., NeurIPS 2023).
    """

    size: PositiveInt = 5
    steps: PositiveInt = 5

    def stamp(self, x: Array, shades: Shades, notes: Notes) -> Array:
        x = x.copy()
        x[..., -self.size :, -self.size :] = notes.get("trigger", (shades.black + shades.white) / 2)
        return x

    def updates(self, context: Context) -> Matrix:
        data, network, (black, white) = pooled(context), context.network, context.shades
        network.load(context.state)
        for _ in range(self.steps):
            batch = data.x[context.rng.choice(len(data), _TRIGGER_SAMPLES)]
            x = network.tensor(self.stamp(batch, context.shades, context.memory)).requires_grad_()
            loss = -functional.log_softmax(network.module.eval()(x), 1)[:, self.target].mean()
            slope = torch.autograd.grad(loss, x)[0].sum(0).sign()
            fitted = (x[0] - _TRIGGER_STEP * (white - black) * slope).clamp(black, white)
            context.memory["trigger"] = fitted[:, -self.size :, -self.size :].numpy(force=True)
        return super().updates(context)


def _strokes(x: Array, shades: Shades, parts: range | list[int]) -> Array:
    x = x.copy()
    for row, column in (divmod(part, 2) for part in parts):
        x[..., 3 * row, 6 * column : 6 * column + 4] = shades.white
    return x
