"""The attackers of one run, who pool their data and act together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedwarden.errors import InputError
from fedwarden.tensors import Array
from fedwarden.verdicts import Standing
from fedwarden_lab.attacks.base import Attack, Context, Forgery
from fedwarden_lab.datasets import Examples
from fedwarden_lab.federation import Federation
from fedwarden_lab.network import Matrix, Vector
from fedwarden_lab.spec import SimulationSpec
from fedwarden_lab.training import Trainer


def corrupted(spec: SimulationSpec, federation: Federation, attack: Attack) -> Federation:
    """The federation after `attack.corrupt` has changed each attacker's shard."""
    shards, inputs = list(federation.shards), federation.inputs
    for rank, client in enumerate(federation.attackers):
        given = Examples(inputs.to_unit(shards[client].x), shards[client].y)
        changed = attack.corrupt(given, rank, spec.rng("corruption", client))
        if changed is not given:
            shards[client] = Examples(inputs.from_unit(changed.x), changed.y)
    return replace(federation, shards=shards)


class Coalition:
    """Gives an attack its `Context` in each round, and checks what it answers."""

    def __init__(
        self,
        spec: SimulationSpec,
        federation: Federation,
        attack: Attack,
        trainer: Trainer,
        initial: Vector,
    ) -> None:
        self._spec, self._federation, self._attack, self._trainer = (
            spec,
            federation,
            attack,
            trainer,
        )
        self._initial = self._previous = initial
        self.memory: dict[str, Any] = {}

    def context(
        self,
        number: int,
        weights: Vector,
        attackers: Sequence[int],
        honest: Sequence[int],
        honest_updates: Matrix,
        standings: Mapping[int, Standing],
    ) -> Context:
        """Call it once in each round, since it keeps the model for the next one's `last_step`."""
        federation, d = self._federation, self._trainer.network.layout.parameters
        last_step, self._previous = weights - self._previous, weights
        return Context(
            spec=self._spec,
            round=number,
            rounds=federation.rounds,
            clients=len(federation.shards),
            attackers=tuple(attackers),
            shards={client: federation.shards[client] for client in federation.attackers},
            standings={client: standings[client] for client in federation.attackers},
            honest_clients=tuple(honest),
            honest=honest_updates[:, :d],
            initial=self._initial[:d],
            last_step=last_step[:d],
            rng=self._spec.rng("attack", number),
            memory=self.memory,
            state=weights,
            trainer=self._trainer,
            inputs=federation.inputs,
        )

    def forge(self, context: Context) -> tuple[Matrix, Array, frozenset[int]]:
        """Each attacker's update with buffers, its claimed count, and those who truly attacked."""
        answer = self._attack.forge(context)
        forgery = answer if isinstance(answer, Forgery) else Forgery(answer)
        f, d, shape = len(context.attackers), context.layout.parameters, np.shape(forgery.updates)
        if shape not in ((d,), (1, d), (f, d), (f, len(context.state))):
            raise InputError(
                f"The attack {self._spec.attack} answered with shape {shape}; "
                f"it must be ({d},) or ({f}, {d})."
            )
        updates = np.broadcast_to(forgery.updates, (f, shape[-1]))
        if shape[-1] < len(context.state):
            updates = np.hstack([updates, context.own_with_buffers[:, d:]])
        sizes = [len(context.shards[client]) for client in context.attackers]
        counts = np.broadcast_to(sizes if forgery.num_examples is None else forgery.num_examples, f)
        attacking = np.compress(np.broadcast_to(forgery.attacking, f), context.attackers)
        return updates, counts, frozenset(attacking.tolist())
