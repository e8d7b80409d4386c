"""What a defence is given, and what it answers. It never learns who attacks."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from fedwarden.errors import InputError
from fedwarden.tensors import Array
from fedwarden.verdicts import Review, Standing
from fedwarden_lab.datasets import Examples
from fedwarden_lab.network import Matrix, Network, Vector
from fedwarden_lab.training import Trainer


@dataclass(frozen=True, eq=False)
class ServerState:
    """What the server holds for the whole run."""

    clients: int
    trainer: Trainer
    clean: Examples | None
    rng: np.random.Generator
    vouched: Collection[int] = ()
    """The clients that an operator vouches for."""

    @property
    def network(self) -> Network:
        return self.trainer.network

    def clean_set(self) -> Examples:
        if self.clean is None:
            raise InputError("This defence needs the clean set, and use_clean_set is false.")
        return self.clean


@dataclass(frozen=True, eq=False)
class Round:
    """One round's submissions. Vectors hold the trainable values, and then any buffers."""

    number: int
    weights: Vector
    clients: tuple[int, ...]
    updates: Matrix
    counts: Array
    """The numbers of examples that the clients report."""

    def only(self, rows: Array) -> "Round":
        clients = tuple(np.array(self.clients, int)[rows].tolist())
        return Round(self.number, self.weights, clients, self.updates[rows], self.counts[rows])


@dataclass(frozen=True, eq=False)
class Merge:
    """The next global model, and the clients whose updates were rejected."""

    weights: Vector
    flagged: Collection[int] = ()
    review: Review | None = None
    """The library's review, for a defence that runs through it."""


class Defence(ABC):
    """The base of every defence. Its options are the arguments of its constructor."""

    client_noise: float = 0.0
    """The scale of FL-WBC's perturbation, which honest clients then apply as they train."""
    server: ServerState

    def start(self, server: ServerState) -> None:
        """Called once, before the first round."""
        self.server = server

    def standings(self) -> Mapping[int, Standing]:
        """Every client's standing in the coming round."""
        return dict.fromkeys(range(self.server.clients), Standing.ACTIVE)

    def review(self, round_: Round) -> Merge:
        """Reject updates that are not finite, and `decide` on the others."""
        finite = np.isfinite(np.einsum("ij,ij->i", round_.updates, round_.updates))
        broken = round_.only(~finite).clients
        if not finite.any():
            return Merge(round_.weights, broken)
        decision = self.decide(round_.only(finite) if broken else round_)
        return Merge(decision.weights, (*broken, *decision.flagged))

    @abstractmethod
    def decide(self, round_: Round) -> Merge:
        """Merge one or more finite updates."""

    def close(self) -> None:  # noqa: B027
        """Called once, after the last round."""


def average(round_: Round, weights: Array) -> Vector:
    """The global model plus the weighted mean update. If no update has weight, it stays."""
    if not (total := weights.sum(dtype=np.float64)) > 0:
        return round_.weights
    merged: Vector = round_.weights + (weights / total).astype(np.float32) @ round_.updates
    return merged
