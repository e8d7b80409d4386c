"""A small federation under the hardened policy, which a test plays a round at a time."""

import numpy as np

from fedwarden import LocalGuard, Update, admin
from fedwarden.verdicts import Reason, Screening

SITES = tuple(f"site-{number}" for number in range(1, 10))
POISONER = "poisoner"
BLURRED = Reason("too_blurred", "Its images are too blurred.")


class _Screen:
    """Refuses an embedding whose first value is above 1."""

    recipe = None

    def judge(self, embedding):
        score = embedding[0]
        return Screening(score <= 1, (BLURRED,) * (score > 1), score, 1, tuple(embedding))


class Rounds:
    """Every site trains on 100 examples. The poisoner's updates are long, and go backwards."""

    def __init__(self, store, sites=(*SITES, POISONER), seed=0):
        self.store, self.sites, self.poisoners = store, list(sites), {POISONER}
        self._rng = np.random.default_rng(seed)
        self._goal = 100 * self._rng.standard_normal(300, np.float32)
        self._weights = {"w": np.zeros(300, np.float32)}

    def play(self, count=1, *, observe=False, broken=(), absent=(), uninvited=()):
        """`broken` send NaN, and `uninvited` send an update whatever their standing."""
        guard = LocalGuard(store=self.store, observe_only=observe)
        for _ in range(count):
            names = {*guard.eligible(self.sites), *uninvited} - {*absent}
            updates = [self._update(name, name in broken) for name in sorted(names)]
            review = guard.review(self._weights, updates)
            self._weights = review.weights
        return review

    def screen(self, name, passes):
        LocalGuard(store=self.store, screen=_Screen()).screen(name, [0.5 if passes else 2.5, 0.5])

    def act(self, kind, name, reason="A test.", **options):
        getattr(admin, kind)(self.store, "default", name, operator="Zoë", reason=reason, **options)

    def _update(self, name, broken):
        weights = self._weights["w"]
        step = 0.001 * (self._goal - weights) + 0.05 * self._rng.standard_normal(300, np.float32)
        step *= np.nan if broken else -30 if name in self.poisoners else 1
        return Update(name, {"w": np.float32(weights + step)}, 100)
