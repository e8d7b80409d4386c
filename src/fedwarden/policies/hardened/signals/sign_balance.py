"""`lopsided`: an update that was built from the others' spread, not trained.

About half of a trained update's values lie on each side of the coordinate-wise median. Attacks of
the form μ − γσ, such as LIE (Baruch et al., 2019) and Min-Max, put nearly all on one side.
SignGuard (Xu et al., 2022) also filters by sign statistics.
"""

import numpy as np

from fedwarden.policies.hardened.medians import Peers
from fedwarden.policies.hardened.scores import Scores, ramp
from fedwarden.tensors import Array

IMBALANCE = (0.75, 0.9)
"""|above − below| / (above + below). Honest segmentation models reach 0.7."""


def lopsided(balance: Array, peers: Peers) -> Scores:
    """Where inputs are all positive every update leans, so it must lean twice as far as most."""
    size = np.abs(balance)
    return Scores(
        ramp(size, IMBALANCE) * (size > 2 * peers.median(size)),
        lambda row: (
            f"{(1 + size[row]) / 2:.0%} of its values lie on one side of the others' median, "
            "where training leaves about half."
        ),
        {"lean": balance},
    )
