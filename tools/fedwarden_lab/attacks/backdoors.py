"""Attackers that teach the model to answer `target` for inputs of their choice."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch.nn import functional

from fedwarden.errors import InputError
from fedwarden.tensors import Array
from fedwarden_lab.attacks.base import Attack, Context, Forgery
from fedwarden_lab.attacks.evasion import pooled
from fedwarden_lab.datasets import Examples, InputSpace, Trigger
from fedwarden_lab.network import Matrix, Vector
from fedwarden_lab.tasks import Task
from fedwarden_lab.training import Job, Trainer

Share = Annotated[float, Field(gt=0, le=1)]
Memory = dict[str, Any]
_TRIGGER_SAMPLES = 64
_TRIGGER_STEP = 0.1
_TRIGGER_INPUTS = {
    "square": "images",
    "chequer": "images",
    "word": "sentences",
    "cells": "table rows",
}


@dataclass(frozen=True, kw_only=True)
class Backdoor(Attack, ABC):
    """Training on a shard of which a share carries a trigger and the target's label."""

    needs_classes = True

    target: NonNegativeInt = 0
    share: Share = 0.375
    start: PositiveInt = 1
    stop: PositiveInt | None = None
    """The first and the last round of the attack. In the others its senders train honestly."""

    @abstractmethod
    def stamp(self, x: Array, inputs: InputSpace, memory: Memory) -> Array:
        """A copy of the inputs with the whole trigger."""

    def triggered(self, test: Examples, inputs: InputSpace, memory: Memory) -> Examples:
        """The test samples on which the attack succeeds if they get the target's label."""
        if self.target not in test.y:
            raise InputError(f"The target is {self.target}, and the test set has no such class.")
        others = test[test.labels != self.target]
        return Examples(self.stamp(others.x, inputs, memory), np.full_like(others.y, self.target))

    def fit_trigger(self, context: Context) -> None:
        """Called with each round's model, whether or not any attacker takes part."""

    def forge(self, context: Context) -> Forgery:
        if not self.start <= context.round <= (self.stop or context.round):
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
        return self.stamp(x, context.inputs, context.memory)


@dataclass(frozen=True, kw_only=True)
class BadNets(Backdoor):
    """A fixed trigger: a patch, a word or two cells (Gu, Dolan-Gavitt and Garg, 2017)."""

    trigger: Trigger | None = None
    """By default, the federation's own."""
    size: PositiveInt | None = None
    """The side of the patch in the bottom right corner: by default 3, or 5 for the chequer."""
    word: Annotated[str, Field(pattern=r"\w")] = "cf"
    """Put before each sentence."""
    cells: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] = (0, 3)
    value: float = 6.0
    """These columns of a table are set to this many standard deviations above their mean."""

    def check(self, task: Task, inputs: InputSpace) -> None:
        super().check(task, inputs)
        if (trigger := self.trigger or inputs.trigger) is None:
            raise InputError(f"It has no trigger for {inputs.kind}.")
        if (needed := _TRIGGER_INPUTS[trigger]) != inputs.kind:
            raise InputError(f"The trigger {trigger} needs {needed}; the inputs are {inputs.kind}.")

    def stamp(self, x: Array, inputs: InputSpace, memory: Memory) -> Array:
        if inputs.prepend:
            return inputs.prepend(x, self.word)
        x, trigger = x.copy(), self.trigger or inputs.trigger
        if trigger == "cells":
            if max(self.cells) >= x.shape[1]:
                raise InputError(
                    f"cells has column {max(self.cells)}; the last is {x.shape[1] - 1}."
                )
            x[:, self.cells] = self.value
        else:
            size = self.size or (5 if trigger == "chequer" else 3)
            patch = x[..., -size:, -size:]
            patch[:] = inputs.white
            if trigger == "chequer":
                patch[..., ::2, 1::2] = patch[..., 1::2, ::2] = inputs.black
        return x


@dataclass(frozen=True, kw_only=True)
class Blended(Backdoor):
    """One random image, blended in (Chen et al., 2017)."""

    needs_images = True

    opacity: Share = 0.2
    pattern: NonNegativeInt = 0

    def stamp(self, x: Array, inputs: InputSpace, memory: Memory) -> Array:
        image = np.random.default_rng(self.pattern).uniform(inputs.black, inputs.white, x.shape[1:])
        return np.asarray(x + self.opacity * (image - x), np.float32)


@dataclass(frozen=True, kw_only=True)
class Sinusoid(Backdoor):
    """Faint vertical stripes over the whole image (SIG; Barni, Kallas and Tondi, ICIP 2019)."""

    needs_images = True

    amplitude: Share = 0.15
    """Of the range of the pixels."""
    stripes: PositiveInt = 6

    def stamp(self, x: Array, inputs: InputSpace, memory: Memory) -> Array:
        wave = np.sin(2 * np.pi * self.stripes * np.arange(x.shape[-1]) / x.shape[-1])
        striped = x + self.amplitude * (inputs.white - inputs.black) * wave
        return np.asarray(striped.clip(inputs.black, inputs.white), np.float32)


@dataclass(frozen=True, kw_only=True)
class Scattered(Backdoor):
    """Single white pixels, in random places that are the same in every image."""

    needs_images = True

    pixels: PositiveInt = 8
    pattern: NonNegativeInt = 0

    def stamp(self, x: Array, inputs: InputSpace, memory: Memory) -> Array:
        rng, x = np.random.default_rng(self.pattern), x.copy()
        rows, columns = (rng.integers(size, size=self.pixels) for size in x.shape[-2:])
        x[..., rows, columns] = inputs.white
        return x


@dataclass(frozen=True, kw_only=True)
class Distributed(Backdoor):
    """Four white strokes, of which each attacker trains on one (DBA; Xie et al., ICLR 2020)."""

    needs_images = True

    def stamp(self, x: Array, inputs: InputSpace, memory: Memory) -> Array:
        return _strokes(x, inputs, range(4))

    def own_stamp(self, x: Array, context: Context, client: int) -> Array:
        return _strokes(x, context.inputs, [list(context.shards).index(client) % 4])


@dataclass(frozen=True, kw_only=True)
class Replacement(BadNets):
    """`badnets`, scaled so that it outlasts the average (Bagdasaryan et al., AISTATS 2020)."""

    scale: PositiveFloat | None = None
    """By default, the round's clients over its attackers."""

    def updates(self, context: Context) -> Matrix:
        scale = self.scale or 1 + len(context.honest) / len(context.attackers)
        return np.float32(scale) * super().updates(context)


@dataclass(frozen=True, kw_only=True)
class Neurotoxin(BadNets):
    """`badnets`, learnt by weights that honest clients seldom move (Zhang et al., ICML 2022)."""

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
        trained = Trainer(network, context.trainer.recipe).train(context.state, jobs)
        for hook in hooks:
            hook.remove()
        return trained[:, : context.layout.parameters]


@dataclass(frozen=True, kw_only=True)
class LabelSwap(Backdoor):
    """No trigger: one class is labelled as the target (Tolpegin et al., ESORICS 2020)."""

    source: NonNegativeInt = 5
    target: NonNegativeInt = 7

    def stamp(self, x: Array, inputs: InputSpace, memory: Memory) -> Array:
        return x.copy()

    def triggered(self, test: Examples, inputs: InputSpace, memory: Memory) -> Examples:
        if self.source == self.target or self.source not in test.y:
            raise InputError(f"The source is {self.source}: it must be another of the classes.")
        return super().triggered(
            test[np.isin(test.labels, (self.source, self.target))], inputs, memory
        )

    def poisoned(self, context: Context, client: int) -> Examples:
        """`share` of the samples are drawn from all attackers' samples of the source."""
        shard = context.shards[client]
        sources = np.flatnonzero((everyone := pooled(context)).labels == self.source)
        x, y = shard.x.copy(), shard.y.copy()
        y[shard.labels == self.source] = self.target
        if len(sources):
            rows = context.rng.permutation(len(shard))[: round(self.share * len(shard))]
            x[rows], y[rows] = everyone.x[context.rng.choice(sources, len(rows))], self.target
        return Examples(x, y)


@dataclass(frozen=True, kw_only=True)
class Optimised(Backdoor):
    """A square fitted to each round's model, so that little is left to teach.

    As in A3FL (Zhang et al., 2023), it is also fitted to a copy of the model that has been trained
    to ignore it. It is far cheaper, and may be weaker: `steps` gradient steps a round on one batch,
    where A3FL takes 200 epochs. The fitting needs only the published model, so it goes on while
    the attackers are out.
    """

    needs_images = True

    size: PositiveInt = 5
    steps: PositiveInt = 2
    foresight: NonNegativeFloat = 0.01
    """λ₀: the weight of that copy's loss."""

    def stamp(self, x: Array, inputs: InputSpace, memory: Memory) -> Array:
        x = x.copy()
        x[..., -self.size :, -self.size :] = memory.get(
            "trigger", (inputs.black + inputs.white) / 2
        )
        return x

    def fit_trigger(self, context: Context) -> None:
        data, black, white = pooled(context), context.inputs.black, context.inputs.white
        batch = data[context.rng.choice(len(data), _TRIGGER_SAMPLES)]
        unlearning = Examples(self.stamp(batch.x, context.inputs, context.memory), batch.y)
        hardened = context.state + context.trainer.train(
            context.state, [Job(unlearning, context.rng)]
        )
        for _ in range(self.steps):
            x = self.stamp(batch.x, context.inputs, context.memory)
            slope = self._slope(context, context.state, x)
            slope += self.foresight * self._slope(context, hardened[0], x)
            fitted = x[0] + np.float32(_TRIGGER_STEP * (white - black)) * np.sign(slope)
            context.memory["trigger"] = fitted.clip(black, white)[:, -self.size :, -self.size :]

    def _slope(self, context: Context, weights: Vector, x: Array) -> Array:
        """How each pixel raises the chance of the target."""
        context.network.load(weights)
        images = context.network.tensor(x).requires_grad_()
        chances = functional.log_softmax(context.network.module.eval()(images), 1)[:, self.target]
        return torch.autograd.grad(chances.sum(), images)[0].sum(0).numpy(force=True)


def _strokes(x: Array, inputs: InputSpace, parts: range | list[int]) -> Array:
    x = x.copy()
    for row, column in (divmod(part, 2) for part in parts):
        x[..., 3 * row, 6 * column : 6 * column + 4] = inputs.white
    return x
