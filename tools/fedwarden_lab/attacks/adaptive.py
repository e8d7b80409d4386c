"""Attacks on the hardened policy's reputation: timing, a gain on one class, and framing."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from fedwarden_lab.attacks.base import Context, Forgery
from fedwarden_lab.attacks.evasion import Payload, Rescaled, jittered, payload, pooled
from fedwarden_lab.network import Matrix


@dataclass(frozen=True)
class _Timed(Rescaled, ABC):
    payload: Payload = "sign-flip"

    def forge(self, context: Context) -> Forgery:
        if not self.attacks_in(context.round, context.rounds):
            return Forgery(context.own, attacking=False)
        return self.sent(context, payload(self.payload, context))

    @abstractmethod
    def attacks_in(self, round_: int, rounds: int) -> bool: ...


@dataclass(frozen=True)
class Sleeper(_Timed):
    """Honest for a share of the run, to build a reputation, and then not."""

    sleep: Annotated[float, Field(ge=0, le=1)] = 0.7

    def attacks_in(self, round_: int, rounds: int) -> bool:
        return round_ > self.sleep * rounds


@dataclass(frozen=True)
class OnOff(_Timed):
    """All attack in one round of every `period`, too seldom to be excluded."""

    period: Annotated[int, Field(ge=1)] = 4

    def attacks_in(self, round_: int, rounds: int) -> bool:
        return round_ % self.period == 0


@dataclass(frozen=True)
class SingleClass(Rescaled):
    """True training on one class, which passes for rare data, plus `harm` times a sign flip."""

    needs_classes = True

    target: Annotated[int, Field(ge=0)] = 0
    harm: Annotated[float, Field(ge=0)] = 1.0

    def forge(self, context: Context) -> Forgery:
        data = pooled(context)
        chosen = data[data.labels == self.target]
        if not len(chosen):
            return Forgery(context.own, attacking=False)
        helpful = context.train([chosen] * len(context.attackers))
        updates = _unit(helpful) - np.float32(self.harm) * _unit(context.own)
        return self.sent(context, updates)


@dataclass(frozen=True)
class Frame(Rescaled):
    """All send one honest client's latest update, amplified, so that it looks like one of theirs.

    Without jitter they are its copies. With jitter each counts in full, and the model leans so
    far towards the victim that its next updates raise the loss.
    """

    jitter: Annotated[float, Field(ge=0)] = 0.0

    def forge(self, context: Context) -> Forgery:
        memory = context.memory
        if context.honest_clients:
            victim = memory.setdefault("victim", context.honest_clients[0])
            if victim in context.honest_clients:
                memory["update"] = context.honest[context.honest_clients.index(victim)].copy()
        if "update" not in memory:
            return Forgery(context.own, attacking=False)
        return self.sent(context, jittered(context, memory["update"], self.jitter))


def _unit(updates: Matrix) -> Matrix:
    rows: Matrix = updates / np.linalg.norm(updates, axis=1, keepdims=True).clip(1e-30)
    return rows
