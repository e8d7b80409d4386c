"""FedGreed: greedy aggregation by the loss on the server's clean set."""

from collections.abc import Callable

import numpy as np

from fedwarden.tensors import Array
from fedwarden_lab.defences.base import Defence, Merge, Round, average
from fedwarden_lab.network import Matrix, Vector


def greedy(updates: Matrix, loss: Callable[[Vector], float]) -> Array:
    """Which updates to average: the best ones, for as long as their mean's loss falls."""
    losses = np.array([loss(update) for update in updates])
    order = np.argsort(losses, kind="stable")
    kept, best = 1, losses[order[0]]
    while kept < len(order) and (trial := loss(updates[order[: kept + 1]].mean(axis=0))) < best:
        kept, best = kept + 1, trial
    return np.isin(np.arange(len(updates)), order[:kept])


class FedGreed(Defence):
    """Sorts the models by clean-set loss, and averages the best while that loss falls."""

    def decide(self, round_: Round) -> Merge:
        network, clean = self.server.network, self.server.clean_set()
        kept = greedy(round_.updates, lambda update: network.loss(round_.weights + update, clean))
        return Merge(average(round_, kept), round_.only(~kept).clients)
