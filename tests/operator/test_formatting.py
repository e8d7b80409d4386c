"""Short labels for long ids."""

import numpy as np

from fedwarden_operator.formatting import labels


def test_labels_are_short_and_never_the_same():
    rng = np.random.default_rng(0)
    for _ in range(200):
        length = rng.integers(20, 90)
        names = {
            "".join(rng.choice(["a", "b", "…"], length, p=[0.96, 0.03, 0.01])) for _ in range(30)
        }
        short = labels(names)
        assert len(set(short.values())) == len(names)
        assert max(map(len, short.values())) <= 32
        assert length > 28 or list(short) == list(short.values())
