"""The figures of one run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedwarden_lab.datasets import Examples
from fedwarden_lab.network import Network, Vector


@dataclass(frozen=True)
class Score:
    """A model on a test set. Accuracies are from 0 to 1."""

    accuracy: float
    loss: float
    worst_class_accuracy: float

    @classmethod
    def of(cls, network: Network, weights: Vector, test: Examples) -> "Score":
        losses, correct = network.score(weights, test)
        sizes = np.bincount(test.y)
        by_class = np.bincount(test.y, correct)[sizes > 0] / sizes[sizes > 0]
        return cls(float(correct.mean()), float(losses.mean(dtype=float)), float(by_class.min()))


@dataclass
class Tally:
    """Updates of one kind, and how many of them the defence rejected."""

    sent: int = 0
    rejected: int = 0

    def count(self, clients: Collection[object], flagged: Collection[object]) -> None:
        self.sent += len(clients)
        self.rejected += sum(client in flagged for client in clients)

    @property
    def rate(self) -> float | None:
        return self.rejected / self.sent if self.sent else None


@dataclass(frozen=True)
class Scores:
    """What a run reports. The first three are means over its last rounds."""

    accuracy: float
    loss: float
    worst_class_accuracy: float
    caught: float | None
    """The share of attacking updates that were rejected, or None if there were none."""
    honest_flagged: float | None
    """The share of honest clients' updates that were rejected."""
    attackers: int
    attackers_excluded: int
    """At the end. A client on probation, or refused by the screen, counts as excluded."""
    honest_excluded: int
    attack_updates: int
    honest_updates: int
    curve: tuple[tuple[int, float], ...] = field(repr=False)
    """Pairs of a round and the accuracy after it."""
    success: float | None = None
    """A backdoor's: the share of its test images that get its label, over the last rounds."""
    lifespan: int | None = None
    """See `lifespan`."""
    success_curve: tuple[tuple[int, float], ...] | None = field(default=None, repr=False)
    scan_found: float | None = None
    """1 if a scan named the class of a backdoor whose senders took part, and 0 if it did not."""
    scan_wrong: float | None = None
    """1 if it named any other class."""


def lifespan(curve: Sequence[tuple[int, float]], last_attack: int) -> int | None:
    """Rounds from the last merged attack until its success is seen to have halved, or the end.

    None if no attack was merged, or the curve has not two points since.
    """
    since = [point for point in curve if point[0] >= last_attack]
    if not last_attack or len(since) < 2:
        return None
    faded = (number for number, success in since if success < since[0][1] / 2)
    return next(faded, since[-1][0]) - last_attack
