"""A ruling's correction in the aggregator's model."""

import numpy as np
import pytest

from fedwarden import LocalGuard, Update
from support.federation import INITIAL, InProcess
from support.repairs import corrected, correction_of, make_detectors_repair


@pytest.fixture(autouse=True)
def _repairing(monkeypatch):
    make_detectors_repair(monkeypatch)


def play(sites):
    """The updates that they sent."""
    results = {site: site.train() for site in sites}
    assert all(site.submit(result) for site, result in results.items())
    return [Update(site.name, *result) for site, result in results.items()]


def test_the_checkpoint_is_the_average_plus_the_correction(tmp_path):
    with InProcess(tmp_path, quorum=2) as federation:
        updates = play(sites := federation.sites("ab"))
        federation.wait_for_round(1)
        shown = sites[0].session.verdict().verdict
    plain = LocalGuard(policy="none").review(INITIAL, updates).weights
    for name, array in corrected(plain, correction_of(INITIAL)).items():
        np.testing.assert_allclose(federation.checkpoint(1)[name], array, atol=1e-6)
    assert shown.repaired == 0.31
