"""A federation of least-squares clients whose data differs: real training, without torch."""

import numpy as np

from fedwarden import Update

SIZE = 300


class Regression:
    """`play` runs rounds. `attacks` maps a client to a function from honest steps to its own."""

    def __init__(self, guard, names="abcdefgh", seed=0, counts=None):
        self.guard, self.names, self.rng = guard, list(names), np.random.default_rng(seed)
        self.counts = dict.fromkeys(names, 100) | (counts or {})
        self.truth = self.rng.normal(size=SIZE)
        self.optima = {name: self.truth + 2 * self.rng.normal(size=SIZE) for name in names}
        self.weights = {"w": np.zeros(SIZE)}

    def step(self, name):
        """One step of gradient descent on ½‖w − optimum‖², with a batch's noise."""
        return 0.2 * (self.optima[name] - self.weights["w"] + 0.2 * self.rng.normal(size=SIZE))

    def play(self, rounds, **attacks):
        reviews = []
        for _ in range(rounds):
            steps = {name: self.step(name) for name in self.names}
            sent = steps | {name: attack(steps) for name, attack in attacks.items()}
            updates = [
                Update(name, {"w": self.weights["w"] + sent[name]}, self.counts[name])
                for name in self.guard.eligible(self.names)
            ]
            reviews.append(self.guard.review(self.weights, updates))
            self.weights = reviews[-1].weights
        return reviews
