"""DeFL (Yan, Wang, Yuan and Li, AAAI 2023), with the outlier vote taken by a MAD score."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fedwarden.stores.beta import Beta
from fedwarden.tensors import Array
from fedwarden_lab.defences.base import Defence, Merge, Round, ServerState, average
from fedwarden_lab.network import FlatLayout, Matrix

MAD_TO_SIGMA = 1.4826


def layer_norms(updates: Matrix, layout: FlatLayout) -> Array:
    """Squared norms, clients x layers. A layer is a module's weight together with its bias."""
    layers: dict[str, Array] = defaultdict(lambda: np.zeros(len(updates)))
    for name, columns in layout.columns.items():
        if columns.stop <= layout.parameters:
            block = updates[:, columns]
            layers[name.rpartition(".")[0]] += np.einsum("ij,ij->i", block, block)
    return np.stack(list(layers.values()), axis=1)


def outliers(norms: Array, threshold: float) -> Array:
    """The clients that at least half of the layers find far from the layer's median."""
    deviations = np.abs(norms - np.median(norms, axis=0))
    votes = deviations > threshold * MAD_TO_SIGMA * np.median(deviations, axis=0)
    voted: Array = votes.mean(axis=1) >= 0.5
    return voted


@dataclass
class DeFL(Defence):
    """Layers vote on norms; outliers lose reputation, and all weight in a critical round."""

    threshold: float = 2.5
    rise: float = 0.05
    """A round is critical if the total norm rose by this share. The first round is."""

    def start(self, server: ServerState) -> None:
        super().start(server)
        self._counters = [Beta()] * server.clients
        self._total = 0.0

    def decide(self, round_: Round) -> Merge:
        norms = layer_norms(round_.updates, self.server.network.layout)
        flagged = outliers(norms, self.threshold)
        total = float(norms.sum(axis=1).mean())
        critical, self._total = total >= (1 + self.rise) * self._total, total
        for client, bad in zip(round_.clients, flagged, strict=True):
            self._counters[client] = self._counters[client].observe(float(not bad), discount=1)
        reputations = np.array([self._counters[client].reputation for client in round_.clients])
        weights = reputations * round_.counts * ~(flagged & critical)
        return Merge(average(round_, weights), round_.only(flagged).clients)
