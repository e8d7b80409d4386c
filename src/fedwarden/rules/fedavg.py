"""Federated averaging (McMahan et al., 2017)."""

from dataclasses import dataclass

from fedwarden.numerics.merging import WeightedSum
from fedwarden.rules.base import AcceptedUpdates, Reducer, Rule


@dataclass(frozen=True)
class FedAvg(Rule):
    """Σ weightᵢ uᵢ. The only rule that uses the verdicts' weights; the others weigh all alike."""

    def reducer(self, accepted: AcceptedUpdates) -> Reducer:
        return WeightedSum(accepted.weights)
