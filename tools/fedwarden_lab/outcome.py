"""The figures of one run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedwarden.tensors import Array
from fedwarden_lab.federation import Federation
from fedwarden_lab.network import Network, Vector


def scored_rows(federation: Federation) -> Array:
    """The test rows that `accuracy` is measured on: the uncovered sites', if there are any."""
    if federation.test_sites is not None and federation.uncovered:
        return np.flatnonzero(np.isin(federation.test_sites, federation.uncovered))
    return np.arange(len(federation.test))


def evaluate(network: Network, weights: Vector, federation: Federation) -> dict[str, float]:
    """Those of `Outcome`'s scores that this federation has, for one model."""
    task, test, sites = network.task, federation.test, federation.test_sites
    predicted, rows = network.predict(weights, test.x), scored_rows(federation)
    outputs, y = predicted.numpy(force=True), test.y
    scores = {
        "accuracy": task.score(outputs[rows], y[rows]),
        "loss": float(task.loss(predicted[network.tensor(rows)].double(), network.tensor(y[rows]))),
    }
    if task.classes:
        by_class = task.group_scores(outputs[rows], y[rows], test.labels[rows])
        scores["worst_class_accuracy"] = min(by_class.values())
    if sites is not None:
        by_site = task.group_scores(outputs, y, sites)
        scores["site_accuracy"] = float(np.mean(list(by_site.values())))
        if others := [by_site[site] for site in federation.uncovered if site in by_site]:
            covered = ~np.isin(sites, federation.uncovered)
            scores["covered_accuracy"] = task.score(outputs[covered], y[covered])
            scores["uncovered_accuracy"] = float(np.mean(others))
    return scores


@dataclass
class RejectionRate:
    """Updates of one kind, and how many of them the defence rejected."""

    sent: int = 0
    rejected: int = 0

    def count(self, clients: Collection[object], flagged: Collection[object]) -> None:
        self.sent += len(clients)
        self.rejected += sum(client in flagged for client in clients)

    @property
    def rate(self) -> float | None:
        return self.rejected / self.sent if self.sent else None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What a run reports. Each "accuracy" is the task's score, as a mean over the last rounds."""

    accuracy: float
    loss: float
    worst_class_accuracy: float | None = None
    site_accuracy: float | None = None
    """The mean over all sites of the score on each one's own test rows."""
    covered_accuracy: float | None = None
    """On the test rows of the clean set's source, if there are other sources."""
    uncovered_accuracy: float | None = None
    """The mean over the other sources' sites."""
    caught: float | None
    """The share of attacking updates that were rejected, or None if there were none."""
    honest_flagged: float | None
    """The share of honest clients' updates that were rejected."""
    attackers: int
    attackers_excluded: int
    """At the end. A client on probation, or refused by the screen, counts as excluded."""
    attackers_out: float | None
    """The same as a share of the attackers."""
    honest_sites: int
    honest_excluded: int
    """At the end, or in a natural federation at any time."""
    honest_ever_excluded: int
    attack_updates: int
    honest_updates: int
    curve: tuple[tuple[int, float], ...] = field(repr=False)
    """Pairs of a round and the accuracy after it."""
    success: float | None = None
    """The share of triggered test samples that get the backdoor's label, over the last rounds."""
    lifespan: int | None = None
    """See `lifespan`."""
    success_curve: tuple[tuple[int, float], ...] | None = field(default=None, repr=False)
    scan_found: float | None = None
    """1 if a scan named the class of a backdoor whose senders took part, and 0 if it did not."""
    scan_wrong: float | None = None
    """1 if it named any other class."""
    cleaned_success: float | None = None
    cleaning_cost: float | None = None
    """Where it found the backdoor: its success in the cleaned copy, and the accuracy lost."""


def lifespan(curve: Sequence[tuple[int, float]], last_attack: int) -> int | None:
    """Rounds from the last merged attack until its success is seen to have halved, or the end.

    None if no attack was merged, or the curve has not two points since.
    """
    since = [point for point in curve if point[0] >= last_attack]
    if not last_attack or len(since) < 2:
        return None
    faded = (number for number, success in since if success < since[0][1] / 2)
    return next(faded, since[-1][0]) - last_attack
