"""A detector and a reputation service in the test's process, and raw calls to them."""

from contextlib import contextmanager

import grpc
import numpy as np
from google.protobuf.message_factory import GetMessageClass

from fedwarden import Update
from fedwarden.v1 import detector_pb2 as pb
from fedwarden.v1.detector_pb2_grpc import DetectorServiceStub
from fedwarden.wire.channel import open_channel
from fedwarden.wire.tensors import manifest_of
from fedwarden_cli.servers import serve_detector
from fedwarden_detector.settings import DetectorSettings
from fedwarden_reputation.service import serve
from fedwarden_reputation.settings import ReputationSettings
from support.chunks import chunks_of
from support.serving import in_thread

_QUICK = {"listen": "127.0.0.1:0", "stop_seconds": 0}


def detector(receiver=None, **settings):
    """Yields the server. Unless it is given `reputation`, its store is in memory."""
    embedded = ReputationSettings(sqlite_path=":memory:")
    return in_thread(serve_detector(DetectorSettings(**_QUICK | settings), embedded, receiver))


def reputation(receiver=None, **settings):
    """Yields the server. Unless it is given a store, that is in memory."""
    settings = _QUICK | {"sqlite_path": ":memory:"} | settings
    return in_thread(serve(ReputationSettings(**settings), receiver))


@contextmanager
def detector_stub(address):
    with open_channel(address) as channel:
        yield DetectorServiceStub(channel)


def small_round(*names):
    """A global model, and an update of each client that moves it the same way."""
    base = {"w": np.zeros(8, np.float32)}
    return base, [Update(name, {"w": base["w"] + 1}, 10) for name in names]


def opening(base, count, federation="default", request_id="", chunk_bytes=2**20):
    """The messages of a review up to its first update."""
    header = pb.ReviewHeader(
        federation=federation, request_id=request_id, manifest=manifest_of(base), update_count=count
    )
    return [pb.ReviewRequest(header=header), *payload(base, chunk_bytes)]


def update(client_id, arrays, chunk_bytes=2**20, **fields):
    """The messages of one update."""
    fields = {"num_examples": 10, "manifest": manifest_of(arrays)} | fields
    header = pb.UpdateHeader(client_id=client_id, **fields)
    return [pb.ReviewRequest(update=header), *payload(arrays, chunk_bytes)]


def payload(arrays, chunk_bytes):
    return [pb.ReviewRequest(chunk=chunk) for chunk in chunks_of(arrays, chunk_bytes)]


def outcome(call, *arguments):
    """The name of the status with which a raw call ends, and its message."""
    try:
        response = call(*arguments, timeout=120)
        if isinstance(response, grpc.Call):
            list(response)
    except grpc.RpcError as failure:
        return failure.code().name, failure.details()
    return "OK", ""


def request_for(rpc, federation="default"):
    """The bytes of an RPC's first message, with nothing but the federation's name."""
    request = GetMessageClass(rpc.input_type)()
    part = request
    if "header" in rpc.input_type.fields_by_name:
        (part := request.header).SetInParent()
    if "federation" in part.DESCRIPTOR.fields_by_name:
        part.federation = federation
    return request.SerializeToString()
