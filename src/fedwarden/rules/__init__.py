"""Aggregation rules. They run on the updates that a review accepted, after its clipping."""

from fedwarden.rules.base import AcceptedUpdates, Reducer, Rule
from fedwarden.rules.centered_clipping import CenteredClipping
from fedwarden.rules.fedavg import FedAvg
from fedwarden.rules.geomed import GeometricMedian
from fedwarden.rules.krum import Krum, MultiKrum
from fedwarden.rules.nnm_arc import NnmArc
from fedwarden.rules.trimming import Median, TrimmedMean

RULES: dict[str, type[Rule]] = {
    "fedavg": FedAvg,
    "krum": Krum,
    "multi-krum": MultiKrum,
    "median": Median,
    "trimmed-mean": TrimmedMean,
    "geomed": GeometricMedian,
    "nnm-arc": NnmArc,
    "centered-clipping": CenteredClipping,
}

__all__ = [
    "RULES",
    "AcceptedUpdates",
    "CenteredClipping",
    "FedAvg",
    "GeometricMedian",
    "Krum",
    "Median",
    "MultiKrum",
    "NnmArc",
    "Reducer",
    "Rule",
    "TrimmedMean",
]
