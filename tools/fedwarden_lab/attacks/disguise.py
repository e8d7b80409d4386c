"""Attacks that know how the hardened policy repairs updates, but not its clean set."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from fedwarden.policies.hardened.repair import project
from fedwarden_lab.attacks.base import Context, Forgery
from fedwarden_lab.attacks.evasion import Payload, Rescaled, payload, pooled

_SAMPLES = 128
"""Of each class, for its gradient."""


@dataclass(frozen=True)
class PreRepaired(Rescaled):
    """An attack that has made the repair itself, on its own data, so that it shows no harm."""

    needs_classes = True

    payload: Payload = "label-flip"

    def forge(self, context: Context) -> Forgery:
        data, updates = pooled(context), np.atleast_2d(payload(self.payload, context))
        members = (np.flatnonzero(data.labels == label) for label in np.unique(data.labels))
        batches = (data[context.rng.permutation(rows)[:_SAMPLES]] for rows in members)
        descents = -np.array(
            [context.network.gradient(context.state, one) for one in batches], float
        )
        steps = project(descents @ descents.T, updates @ descents.T)
        return self.sent(context, updates + steps @ descents)


@dataclass(frozen=True)
class Impostor(Rescaled):
    """An attack that passes for another source, which keeps its weight and is repaired less.

    Each attacker adds to each weight matrix a rank-one pattern, along an input direction of its own
    that it keeps. The pattern has `disguise` times the norm of that matrix's update.
    """

    payload: Payload = "label-flip"
    disguise: Annotated[float, Field(ge=0)] = 0.7

    def forge(self, context: Context) -> Forgery:
        shape = (len(context.attackers), len(context.weights))
        updates = np.broadcast_to(payload(self.payload, context), shape).copy()
        for client, update in zip(context.attackers, updates, strict=True):
            own = context.spec.rng("impostor", client)
            for tensor in context.layout.split(update).values():
                if tensor.ndim > 1:
                    outputs = context.rng.standard_normal(len(tensor))
                    pattern = np.multiply.outer(outputs, own.standard_normal(tensor.shape[1:]))
                    tensor += (
                        pattern * self.disguise * np.linalg.norm(tensor) / np.linalg.norm(pattern)
                    )
        return self.sent(context, updates)
