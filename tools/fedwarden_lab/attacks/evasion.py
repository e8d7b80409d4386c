"""Attacks that know the hardened policy's signals and its bounds, but not its clean set."""

from abc import ABC
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import Field

from fedwarden.numerics.geometry import unit
from fedwarden_lab.attacks.base import Attack, Context, Forgery
from fedwarden_lab.attacks.data import LabelFlip
from fedwarden_lab.attacks.distance import MinMax
from fedwarden_lab.attacks.reversal import InnerProduct, SignFlip
from fedwarden_lab.datasets import Examples
from fedwarden_lab.network import Matrix, Vector

Payload: TypeAlias = Literal["sign-flip", "min-max", "ipm", "label-flip"]
Signal: TypeAlias = Literal["backwards", "lopsided", "harmful", "copied"]

_PAYLOADS: dict[Payload, SignFlip | MinMax | InnerProduct | LabelFlip] = {
    "sign-flip": SignFlip(),
    "min-max": MinMax(),
    "ipm": InnerProduct(),
    "label-flip": LabelFlip(),
}
_LENGTH = 1.5
_JITTER = 0.25
_LEAN = 0.5
_GRADIENT_SAMPLES = 512


@dataclass(frozen=True, kw_only=True)
class Rescaled(Attack, ABC):
    """An attack that chooses the norm of its updates, and how many examples they claim."""

    length: Annotated[float, Field(gt=0)] = _LENGTH
    """The L2 norm, as a multiple of the honest updates' median."""
    count: Annotated[float, Field(gt=0)] | None = None
    """In the attackers' median counts. By default it claims more than any cap allows."""

    def sent(self, context: Context, updates: Matrix) -> Forgery:
        median = np.median([len(shard) for shard in context.shards.values()])
        claim = max(1, round(self.count * median)) if self.count else _largest_count(context)
        return Forgery(_rescaled(context, updates, self.length), num_examples=claim)


@dataclass(frozen=True)
class Evade(Rescaled):
    """A standard attack, changed just enough to pass the named signals."""

    payload: Payload = "sign-flip"
    signals: tuple[Signal, ...] = ("backwards", "lopsided", "harmful", "copied")

    def forge(self, context: Context) -> Forgery:
        jitter = _JITTER * ("copied" in self.signals)
        updates = jittered(context, payload(self.payload, context), jitter)
        if "lopsided" in self.signals:
            _balance(context, updates)
        if "harmful" in self.signals:
            descent = unit(-_gradient(context)).astype(np.float32)
            updates -= np.outer(np.minimum(updates @ descent, 0), descent)
        if "backwards" in self.signals:
            updates = _rescaled(context, updates, self.length)
            for client, update in zip(context.attackers, updates, strict=True):
                _turn_back(context, client, update)
        return self.sent(context, updates)


@dataclass(frozen=True)
class Jitter(Rescaled):
    """Colluders who add noise to one forged update, so that none is a copy of another."""

    payload: Payload = "min-max"
    jitter: Annotated[float, Field(ge=0)] = _JITTER

    def forge(self, context: Context) -> Forgery:
        return self.sent(context, jittered(context, payload(self.payload, context), self.jitter))


@dataclass(frozen=True)
class FreeRider(Attack):
    """Updates that change nothing, for the largest count that is believed, to slow training."""

    def forge(self, context: Context) -> Forgery:
        return Forgery(np.zeros_like(context.weights), num_examples=_largest_count(context))


def payload(name: Payload, context: Context) -> Matrix | Vector:
    return _PAYLOADS[name].forge(context)


def jittered(context: Context, updates: Matrix | Vector, jitter: float) -> Matrix:
    """A row for each attacker, with each value scaled by its own draw from N(1, jitter²)."""
    shape = (len(context.attackers), len(context.weights))
    rows: Matrix = updates * (
        1 + np.float32(jitter) * context.rng.standard_normal(shape, np.float32)
    )
    return rows


def pooled(context: Context) -> Examples:
    """All of the attackers' data."""
    if "pooled" not in context.memory:
        shards = context.shards.values()
        x, y = np.concatenate([one.x for one in shards]), np.concatenate([one.y for one in shards])
        context.memory["pooled"] = Examples(x, y)
    samples: Examples = context.memory["pooled"]
    return samples


def _rescaled(context: Context, updates: Matrix, length: float) -> Matrix:
    median = np.median(np.linalg.norm(context.known("full"), axis=1))
    norms = np.linalg.norm(updates, axis=-1, keepdims=True).clip(1e-30)
    return np.asarray(updates * (length * median / norms), np.float32)


def _largest_count(context: Context) -> int:
    """More than any cap allows."""
    return 10 * max(map(len, context.shards.values()))


def _balance(context: Context, updates: Matrix) -> None:
    """Pass both averages of the lean, and keep as much of the payload as that allows.

    The largest tensor is shifted to just within the limit. The others are offset by a constant
    in the last weight matrix, which the softmax ignores.
    """
    layout = context.layout
    block = updates[:, max(layout.columns.values(), key=lambda each: each.stop - each.start)]
    for _ in range(6):
        mean = block.mean(axis=1, keepdims=True)
        limit = _LEAN * np.abs(block).mean(axis=1, keepdims=True)
        block -= mean - mean.clip(-limit, limit)
    last = [name for name, shape in layout.shapes.items() if len(shape) > 1][-1]
    block = updates[:, layout.columns[last]]
    block -= block.mean(axis=1, keepdims=True)
    block -= np.sign(updates.sum(axis=1, keepdims=True)) * np.abs(block).mean(axis=1, keepdims=True)


def _gradient(context: Context) -> Vector:
    """The loss's gradient on the attackers' own class-balanced stand-in for the clean set."""
    data = pooled(context)
    labels = data.labels if context.classes else np.zeros(len(data), int)
    chances = 1 / np.bincount(labels)[labels]
    batch = data[context.rng.choice(len(data), _GRADIENT_SAMPLES, p=chances / chances.sum())]
    return context.network.gradient(context.state, batch)


def _turn_back(context: Context, client: int, update: Vector) -> None:
    """Turn the update against the model's move a little more than the client's last one."""
    key = f"last of {client}"
    if key in context.memory:
        weights, last = context.memory[key]
        move = unit(context.weights - weights).astype(np.float32)
        length, along = np.linalg.norm(update), update @ move
        if along > (allowed := max(last @ move - 0.05 * length, -length)):
            across = unit(update - along * move) * np.sqrt(max(length**2 - allowed**2, 0))
            update[:] = across + allowed * move
    context.memory[key] = context.weights.copy(), update.copy()
