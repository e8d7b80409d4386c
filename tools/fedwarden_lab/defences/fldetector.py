"""FLDetector (Zhang, Cao, Jia and Gong, KDD 2022), adapted to sampled clients.

The paper has every client in every round, and restarts training without those it detects. Here
an update is predicted from the last round in which its client took part, a score is the mean of
the client's own last errors, and the detected are left out for as long as they stay detected.
"""

from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveInt

from fedwarden.tensors import Array
from fedwarden_lab.defences.base import Defence, Merge, Round, ServerState, average
from fedwarden_lab.network import Matrix, Vector

REFERENCE_DRAWS = 20


def hessian_products(steps: Matrix, changes: Matrix, vectors: Matrix) -> Matrix:
    """Each of `vectors` times the compact L-BFGS Hessian of the pairs (sᵢ, yᵢ), oldest first."""
    ss, sy = (steps @ steps.T).astype(np.float64), (steps @ changes.T).astype(np.float64)
    sigma = float(sy[-1, -1] / ss[-1, -1])
    lower = np.tril(sy, -1)
    middle = np.block([[sigma * ss, lower], [lower.T, -np.diag(np.diag(sy))]])
    basis = np.concatenate([sigma * steps, changes])
    right = basis @ vectors.T
    if not (np.isfinite(middle).all() and np.isfinite(right).all()):
        return np.zeros_like(vectors)
    solution = np.linalg.lstsq(middle, right, rcond=None)[0].astype(np.float32)
    products: Matrix = sigma * vectors - solution.T @ basis
    return products


def two_means(values: Array) -> tuple[float, float]:
    """The exact 2-means of numbers: the least of the upper cluster, and the sum of squares left."""
    ordered = np.sort(values)
    sizes, sums = np.arange(1, len(ordered)), np.cumsum(ordered)[:-1]
    explained = sums**2 / sizes + (ordered.sum() - sums) ** 2 / sizes[::-1]
    return ordered[explained.argmax() + 1], max(ordered @ ordered - explained.max(), 1e-12)


def suspects(scores: Array, rng: np.random.Generator) -> Array:
    """The upper of two clusters, or nobody if the gap statistic prefers a single cluster."""
    if len(scores) < 3 or not np.ptp(scores) > 0:
        return np.zeros(len(scores), bool)
    scores = (scores - scores.min()) / np.ptp(scores)

    def log_spreads(values: Array) -> Array:
        spreads: Array = np.log([values.var() * len(values), two_means(values)[1]])
        return spreads

    uniform = np.array([log_spreads(draw) for draw in rng.random((REFERENCE_DRAWS, len(scores)))])
    one, two = uniform.mean(axis=0) - log_spreads(scores)
    error = uniform[:, 1].std() * np.sqrt(1 + 1 / REFERENCE_DRAWS)
    found: Array = (scores >= two_means(scores)[0]) & (one < two - error)
    return found


@dataclass
class FLDetector(Defence):
    """Flags the clients whose updates are least predictable from their earlier ones."""

    window: PositiveInt = 10
    """The pairs in the Hessian, the errors in a score, and the rounds before the first verdict."""

    def start(self, server: ServerState) -> None:
        super().start(server)
        self._pairs: deque[tuple[Vector, Vector]] = deque(maxlen=self.window)
        self._previous: tuple[Vector, Vector] | None = None
        self._last: dict[int, tuple[Vector, Vector]] = {}
        self._errors: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=self.window))

    def decide(self, round_: Round) -> Merge:
        d = self.server.network.layout.parameters
        weights, updates = round_.weights[:d], round_.updates[:, :d]
        self._score(weights, dict(zip(round_.clients, updates, strict=True)))
        flagged = np.zeros(len(updates), bool)
        if round_.number > self.window:
            scores = np.array([np.mean(errors) for errors in self._errors.values()])
            found = np.array(list(self._errors))[suspects(scores, self.server.rng)]
            flagged = np.isin(round_.clients, found)
        merged = average(round_, round_.counts * ~flagged)
        step = merged[:d] - weights
        if self._previous is not None and (moved := weights - self._previous[0]).any():
            self._pairs.append((moved, step - self._previous[1]))
        self._previous = weights, step
        return Merge(merged, round_.only(flagged).clients)

    def _score(self, weights: Vector, updates: dict[int, Vector]) -> None:
        seen = [client for client in updates if client in self._last]
        if seen and self._pairs:
            steps, changes = (np.stack(side) for side in zip(*self._pairs, strict=True))
            moves = np.stack([weights - self._last[client][0] for client in seen])
            actual = np.stack([updates[client] - self._last[client][1] for client in seen])
            errors = np.linalg.norm(hessian_products(steps, changes, moves) - actual, axis=1)
            if 0 < errors.mean() < np.inf:
                for client, error in zip(seen, errors / errors.mean(), strict=True):
                    self._errors[client].append(float(error))
        self._last |= {client: (weights, update.copy()) for client, update in updates.items()}
