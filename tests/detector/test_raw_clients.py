"""What a client that has only the .proto files can send."""

import numpy as np
import pytest

from fedwarden.v1 import detector_pb2 as pb
from fedwarden.v1.tensor_pb2 import DTYPE_FLOAT32, Manifest, TensorSpec
from support.detector import detector, detector_stub, opening, outcome, update

BASE = {"flag": np.ones(3, bool), "w": np.zeros((2, 3), "f4")}
STEP = {"flag": np.ones(3, bool), "w": np.ones((2, 3), "f4")}
FLAG = TensorSpec(name="flag", dtype="DTYPE_BOOL", shape=[3])
W = {"name": "w", "dtype": DTYPE_FLOAT32, "shape": [2, 3]}


@pytest.fixture(scope="module")
def stub():
    with detector() as server, detector_stub(server.address) as stub:
        yield stub


def test_an_update_may_omit_its_manifest_or_order_its_tensors_its_own_way(stub):
    messages = [
        *opening(BASE, 3, chunk_bytes=5),
        *update("a", STEP, manifest=None),
        *update("b", dict(reversed(STEP.items())), chunk_bytes=1),
        *update("c", STEP),
    ]
    ruling = stub.Review(iter(messages)).ruling
    assert [verdict.weight for verdict in ruling.verdicts] == pytest.approx([1 / 3] * 3)
    assert ruling.request_id


@pytest.mark.parametrize(
    ("specs", "code"),
    [
        ([], "missing_tensor"),
        ([FLAG, W | {"name": "v"}], "missing_tensor"),
        ([FLAG, W, W | {"name": "v"}], "extra_tensor"),
        ([FLAG, W | {"shape": [2**63, 2**63]}], "wrong_shape"),
        ([FLAG, W | {"dtype": 0}], "unreadable"),
        ([FLAG, W | {"dtype": 99}], "unreadable"),
        ([FLAG, W, W], "unreadable"),
    ],
)
def test_a_wrong_manifest_costs_that_client_alone(stub, specs, code, request):
    messages = [
        *opening(BASE, 3, federation=request.node.name),
        *update("a", STEP),
        *update("b", STEP, manifest=Manifest(tensors=specs)),
        *update("c", STEP),
    ]
    a, b, c = stub.Review(iter(messages)).ruling.verdicts
    assert (a.accepted, b.accepted, c.accepted) == (True, False, True)
    assert b.reasons[0].code == code


@pytest.mark.parametrize(
    ("messages", "named"),
    [
        ([], "must be the header"),
        (update("a", STEP), "must be the header"),
        (opening(BASE, 0, federation=""), "federation name"),
        (opening({}, 0), "no tensors"),
        (opening(BASE, 0) * 2, "must be an update or a chunk"),
        (opening(BASE, 2) + update("a", STEP), "1 of the 2 updates"),
        (opening(BASE, 1) + update("a", STEP) + update("b", STEP), "update_count"),
        (opening(BASE, 1) + update("a", STEP, chunk_bytes=20)[:-1], "20 of the 27 bytes"),
        (opening(BASE, 1) + update("", STEP), "client id"),
    ],
)
def test_a_broken_stream_is_the_callers_error_and_no_round(stub, messages, named):
    before = stub.Review(iter(opening(BASE, 0))).ruling.round
    code, details = outcome(stub.Review, iter(messages))
    assert code == "INVALID_ARGUMENT"
    assert named in details
    assert stub.Review(iter(opening(BASE, 0))).ruling.round == before + 1


def test_eligible_answers_each_position_and_lists_each_client_once(stub):
    response = stub.Eligible(pb.EligibleRequest(federation="new", client_ids=["b", "a", "b"]))
    assert (response.eligible_ids, len(response.standings)) == (["b", "a"], 3)
