"""An update from one image gives that image away, and all that one server holds of it does not.

With `-s`, it prints the correlations that the manual reports.
"""

import numpy as np
import pytest

from fedwarden.secure.packing import MASKED
from support.inversion import OneImageRound, beyond, correlation


@pytest.mark.parametrize("row", [500, 501, 502])
def test_the_inversion_of_a_dense_layer_needs_the_plain_update(row, monkeypatch):
    round_ = OneImageRound(row, monkeypatch)
    least_norm, count = round_.least_norm_update()
    image, mean = round_.image, round_.class_mean
    found = {
        "plain": round_.inverted(round_.packed(round_.trained)),
        "aggregator": round_.inverted(round_.upload[MASKED].view(np.int64).astype(float)),
        "detector": round_.inverted(least_norm),
    }
    whole = {name: correlation(image, one) for name, one in (found | {"mean": mean}).items()}
    own = {name: correlation(beyond(mean, image), beyond(mean, one)) for name, one in found.items()}
    print(f"{count} measurements; with the image {whole}; beyond its class's mean {own}")
    assert min(whole["plain"], own["plain"]) > 0.999
    assert max(whole["aggregator"], own["aggregator"]) < 0.2
    # The detector's clean set shows it the class. It gets no nearer than that class's mean image.
    assert whole["detector"] < whole["mean"] + 0.05
    assert own["detector"] < 0.5
