"""A ruling's correction in the model that FLARE makes of the aggregate."""

import numpy as np
import pytest
from nvflare.app_common.abstract.fl_model import FLModel

from fedwarden import LocalGuard
from fedwarden_nvflare import GuardedAggregator
from support.detector import detector
from support.flare import play
from support.repairs import corrected, correction_of, make_detectors_repair
from support.steps import small_model, stepping

MODEL = small_model() | {"count": np.array(7)}


class Plain(GuardedAggregator):
    def make_guard(self):
        return LocalGuard(policy="none")


@pytest.fixture
def address(monkeypatch):
    make_detectors_repair(monkeypatch)
    with detector(federations={"default": {"policy": "none"}}) as server:
        yield server.address


def results(kind, sent):
    for site, names in sent.items():
        trained = stepping(1, ord(site))(MODEL)
        params = {name: trained[name] - MODEL[name] * (kind == "DIFF") for name in names}
        yield FLModel(kind, params, meta={"client_name": site})


@pytest.mark.parametrize("kind", ["FULL", "DIFF"])
@pytest.mark.parametrize(
    ("sent", "options"),
    [
        (dict.fromkeys("abc", tuple(MODEL)), {}),
        (dict.fromkeys("abc", tuple(MODEL)), {"rule": "median"}),
        ({"a": ["w", "b"], "b": ["w"], "c": ["b", "count"]}, {}),
        (dict.fromkeys("abc", ("w",)), {}),
        (dict.fromkeys("abc", tuple(MODEL)), {"trained": ["b"]}),
    ],
    ids=["whole", "median", "some senders", "no sender", "trained"],
)
def test_each_reviewed_tensor_gets_its_correction_once(address, kind, sent, options):
    _, plain = play(Plain(**options), MODEL, results(kind, sent))
    merged, weights = play(GuardedAggregator(address, **options), MODEL, results(kind, sent))

    reviewed = {name: MODEL[name] for name in options.get("trained", MODEL)}
    for name, array in corrected(plain, correction_of(reviewed)).items():
        np.testing.assert_allclose(weights[name], array, rtol=0, atol=1e-6, strict=True)
    assert (merged.params_type.value, merged.metrics["fedwarden-repaired"]) == (kind, 3)
