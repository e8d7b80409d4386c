"""The setting `wrong_clean_labels`."""

import numpy as np
import pytest

from fedwarden_lab.datasets import Examples
from support.lab import small, watch


@pytest.mark.parametrize("share", [0, 0.1, 1])
@pytest.mark.parametrize("y", [np.arange(200) % 10, np.linspace(0, 1, 200)[:, None]])
def test_that_share_of_the_rows_swap_their_targets(y, share):
    clean = Examples(np.arange(200.0)[:, None], y.copy())
    wrong = clean.with_wrong_targets(share, np.random.default_rng(0))
    assert np.mean(wrong.y != y) == share
    assert sorted(wrong.y.ravel()) == sorted(y.ravel())
    assert np.array_equal(wrong.x, clean.x)
    assert np.array_equal(clean.y, y)


def test_only_the_defence_sees_them():
    specs = [small(rounds=1, defence="hardened", wrong_clean_labels=share) for share in (0, 1)]
    right, wrong = (watch(spec)[1][0] for spec in specs)
    assert np.array_equal(right.round.updates, wrong.round.updates)
    gains = [
        np.mean([one.evidence["gain"] for one in seen.decision.review.verdicts.values()])
        for seen in (right, wrong)
    ]
    assert gains[0] > gains[1]
    assert specs[0].undefended() == specs[1].undefended()
