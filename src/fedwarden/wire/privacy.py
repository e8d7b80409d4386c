"""What a site says of its privacy budget, and its message."""

import math
from dataclasses import dataclass

from fedwarden.errors import InputError
from fedwarden.v1 import privacy_pb2
from fedwarden.wire.codec import TUPLE, message_codec
from fedwarden.wire.site_metrics import checked_names

STATISTICS, EMBEDDING, HELD_OUT, UPDATES = "statistics", "embedding", "held_out", "updates"
"""What `uncovered` may name."""


@dataclass(frozen=True)
class PrivacyReport:
    """The fields of the message `PrivacyReport`, which privacy.proto describes."""

    epsilon: float
    budget: float
    delta: float
    noise_multiplier: float = 0.0
    sample_rate: float = 0.0
    steps: int = 0
    rows: int = 0
    exhausted: bool = False
    uncovered: tuple[str, ...] = ()


PRIVACY_REPORT = message_codec(PrivacyReport, privacy_pb2.PrivacyReport, uncovered=TUPLE)


def decode_privacy_report(message: privacy_pb2.PrivacyReport) -> PrivacyReport:
    """A site's report, checked."""
    report = PRIVACY_REPORT.decode(message)
    checked_names(report.uncovered, "A privacy report's names")
    amounts = all(0 <= each < math.inf for each in (report.epsilon, report.noise_multiplier))
    shares = 0 < report.delta < 1 and 0 <= report.sample_rate <= 1
    if not (amounts and shares and 0 < report.budget < math.inf):
        raise InputError(
            "A privacy report needs a positive budget, a delta between 0 and 1, a sample rate "
            "from 0 to 1, and an epsilon and a noise multiplier that are finite and not negative."
        )
    return report


def rounded_up(epsilon: float) -> str:
    """To two decimals, and never less than it is."""
    return f"{math.ceil(epsilon * 100 - 1e-9) / 100:.2f}" if epsilon < 1e6 else f"{epsilon:.3g}"
