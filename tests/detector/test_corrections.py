"""A ruling's correction on its way back from the detector."""

from contextlib import closing
from copy import deepcopy

import numpy as np
import pytest
from structlog.testing import capture_logs

from fedwarden import FedwardenError, LocalGuard, RemoteGuard, UnavailableError, Update
from fedwarden.stores.remote import RemoteStore
from fedwarden.tensors import BFLOAT16
from fedwarden.v1.detector_pb2 import ReviewAndRepairResponse
from fedwarden.v1.lineage_pb2 import Position
from fedwarden.wire.ruling_stream import read_ruling, ruling_messages
from fedwarden_detector import servicer
from support.detector import detector, detector_stub, opening, small_round, update
from support.repairs import (
    COEFFICIENTS,
    REPAIRED,
    Repairing,
    correction_of,
    make_detectors_repair,
    with_repairs,
)
from support.steps import stepping
from support.tensors import assert_same

LARGE = {
    "count": np.array(3),
    "narrow": np.ones(3, BFLOAT16),
    "odd": np.ones(5),
    "w": np.zeros((1500, 1000), "f4"),
}
FEDERATIONS = {"default": {"policy": "none"}, "watched": {"observe_only": True}}


@pytest.fixture
def server(monkeypatch):
    make_detectors_repair(monkeypatch)
    with detector(federations=FEDERATIONS) as server:
        yield server


def messages(base, federation="default"):
    return iter([*opening(base, 1, federation, "request"), *update("a", base)])


def test_a_remote_review_has_the_local_ones_correction_and_model(server):
    updates = [Update(name, stepping(1, ord(name))(LARGE)) for name in "ab"]
    expected = Repairing(policy="none").review(LARGE, updates, request_id="request")
    with RemoteGuard(server.address) as guard:
        review = guard.review(LARGE, updates, request_id="request")
    assert review == expected
    assert (review.coefficients, review.verdicts["a"].repaired) == (COEFFICIENTS, REPAIRED)
    assert_same(review.correction, correction_of(LARGE))
    assert_same(review.weights, expected.weights)


def test_a_plain_client_reads_it_in_messages_within_grpcs_default_limit(server):
    with detector_stub(server.address) as stub:
        first, *rest = stub.ReviewAndRepair(messages(LARGE))
    expected = correction_of(LARGE)
    assert [spec.name for spec in first.header.correction.tensors] == list(expected)
    assert b"".join(one.chunk.data for one in rest) == b"".join(map(bytes, expected.values()))
    assert max(one.ByteSize() for one in rest) <= 2**22 < expected["w"].nbytes
    assert not first.header.ruling.warnings


def test_a_ruling_without_repairs_has_no_correction_and_no_warning(server):
    base, updates = small_round("a")
    with RemoteGuard(server.address, "watched") as guard, detector_stub(server.address) as stub:
        assert guard.judge(base, updates).correction is None
        warnings = stub.Review(messages(base, "watched")).ruling.warnings
    assert "correction_not_sent" not in [warning.code for warning in warnings]


def test_a_caller_that_cannot_take_it_is_warned_and_can_ask_again_for_it(server):
    base, _ = small_round()
    with detector_stub(server.address) as stub, capture_logs() as logs:
        ruling = stub.Review(messages(base)).ruling
        again, _ = read_ruling(stub.ReviewAndRepair(messages(base)), base)
    assert [warning.code for warning in ruling.warnings] == ["correction_not_sent"]
    assert [log["event"] for log in logs if log["log_level"] == "warning"] == [
        "correction_not_sent"
    ]
    assert (again.round, again.warnings) == (ruling.round, ())
    assert_same(again.correction, correction_of(base))


def test_an_answer_that_breaks_off_is_asked_for_again_and_counts_once(server, monkeypatch):
    def breaking(*arguments):
        monkeypatch.setattr(servicer, "ruling_messages", ruling_messages)
        yield from list(ruling_messages(*arguments))[:2]
        raise UnavailableError("The detector stops.")

    monkeypatch.setattr(servicer, "ruling_messages", breaking)
    with RemoteGuard(server.address) as guard:
        ruling = guard.judge(LARGE, [Update("a", deepcopy(LARGE))])
    assert servicer.ruling_messages is ruling_messages
    assert_same(ruling.correction, correction_of(LARGE))
    with closing(RemoteStore(server.address)) as store:
        assert [entry.event.round for entry in store.history("default")] == [1]


@pytest.mark.parametrize(
    ("size", "kept", "message"),
    [
        (8, slice(0), "does not begin with a ruling"),
        (8, slice(1, None), "does not begin with a ruling"),
        (8, slice(1), "correction cannot be read.*ended after 0 of the 32 bytes"),
        (9, slice(None), "correction cannot be read.*36, above the limit"),
    ],
)
def test_an_answer_that_is_incomplete_or_larger_than_the_model_is_refused(size, kept, message):
    base, updates = small_round("a")
    ruling = with_repairs(LocalGuard().judge(base, updates), {"w": np.ones(size, "f4")})
    answer = list(ruling_messages(ruling, Position(), ReviewAndRepairResponse))[kept]
    with pytest.raises(FedwardenError, match=message):
        read_ruling(iter(answer), base)
