"""Broken streams over real sockets: always a clean status, and nothing half recorded."""

import itertools
from contextlib import closing
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden.stores.remote import RemoteStore
from fedwarden.v1 import aggregator_pb2 as pb
from fedwarden.v1 import detector_pb2, reputation_pb2
from fedwarden.wire.channel import open_channel
from support.detector import opening, outcome, request_for, update
from support.federation import InProcess
from support.tensors import disturbed

QUICK = settings(derandomize=True, deadline=None, max_examples=60)
MODEL = {"flag": np.ones(3, bool), "w": np.zeros(5, "f4")}
ROUND = [
    *opening(MODEL, 2, chunk_bytes=9),
    *update("a", MODEL, chunk_bytes=9),
    *update("b", MODEL, chunk_bytes=9),
]
RPCS = [
    rpc
    for module in (pb, detector_pb2, reputation_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for rpc in service.methods
]
FIELDS = st.tuples(st.integers(1, 5), st.binary(max_size=6), st.booleans()).map(
    lambda f: bytes([f[0] << 3, 127] if f[2] else [f[0] << 3 | 2, len(f[1]), *f[1]])
)


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("federation")
    with (
        mock.patch("fedwarden_aggregator.servicer._POLL_SECONDS", 0.01),
        InProcess(folder, quorum=2, absent_seconds=600) as federation,
    ):
        yield federation


@pytest.fixture(scope="module")
def channels(federation):
    with open_channel(federation.address) as a, open_channel(federation.detector_address) as d:
        yield {"AggregatorService": a, "DetectorService": d, "ReputationService": d}


@pytest.fixture(scope="module")
def site(federation):
    site, _ = federation.sites("ab")
    return site, site.messages(site.train(), chunk_bytes=200)


def send(channels, name, messages):
    call = channels[name.partition("/")[0]].stream_stream(f"/fedwarden.v1.{name}")
    return outcome(call, (m if isinstance(m, bytes) else m.SerializeToString() for m in messages))


@QUICK
@given(disturbed(ROUND))
def test_a_disturbed_review_is_refused_and_is_no_round(federation, channels, messages):
    with closing(RemoteStore(federation.detector_address)) as store:
        before = store.read("default", []).federation.rounds
        assert send(channels, "DetectorService/Review", messages)[0] == "INVALID_ARGUMENT"
        assert store.read("default", []).federation.rounds == before


@QUICK
@given(st.data())
def test_a_disturbed_upload_is_refused_and_leaves_no_file(federation, channels, site, data):
    messages = data.draw(disturbed(site[1]))
    assert send(channels, "AggregatorService/SubmitUpdate", messages)[0] == "INVALID_ARGUMENT"
    assert (federation.status().received, federation.spooled()) == (0, [])


def test_an_endless_upload_is_cut_off_at_its_declared_size(channels, site):
    chunks = ({"offset": offset, "data": bytes(500)} for offset in itertools.count(step=500))
    more = (pb.SubmitUpdateRequest(chunk=chunk) for chunk in chunks)
    code, details = send(
        channels, "AggregatorService/SubmitUpdate", itertools.chain(site[1][:1], more)
    )
    assert (code, "more than the 1056 bytes" in details) == ("INVALID_ARGUMENT", True)


@settings(QUICK, max_examples=300)
@given(st.sampled_from(RPCS), st.lists(FIELDS | st.binary(max_size=4), max_size=4), st.booleans())
def test_any_bytes_to_any_rpc_end_in_a_clean_status(channels, rpc, fields, as_one):
    first = request_for(rpc)
    messages = [b"".join([first, *fields])] if as_one else [first, *fields]
    code, details = send(channels, f"{rpc.containing_service.name}/{rpc.name}", messages)
    assert code in ("OK", "INVALID_ARGUMENT", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED"), details
