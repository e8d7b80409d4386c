"""Past a limit the refusal names it, comes before the memory is taken, and costs nobody else."""

import itertools
import resource
import threading
from contextlib import ExitStack, closing, contextmanager

import grpc
import numpy as np
import psutil
import pytest

from fedwarden import RemoteGuard, UnavailableError, Update
from fedwarden.config.tls import read_tls
from fedwarden.stores.remote import RemoteStore
from fedwarden.v1 import aggregator_pb2, reputation_pb2
from fedwarden.v1 import detector_pb2 as pb
from fedwarden.v1.reputation_pb2_grpc import ReputationServiceStub
from fedwarden.v1.tensor_pb2 import Chunk, Manifest, TensorSpec
from fedwarden.wire.channel import open_channel
from fedwarden_serving import Limits
from fedwarden_serving.call_limiter import CallLimiter
from support.certs import Certs, tls_table
from support.deployment import Deployment
from support.detector import DetectorServiceStub, detector, opening, outcome, small_round
from support.federation import InProcess
from support.metrics import scrape
from support.waiting import wait_until

MIB = 2**20
HEADROOM = 256 * MIB
TERABYTE = Manifest(tensors=[TensorSpec(name="w", dtype="DTYPE_UINT8", shape=[2**40])])
CROWD = Manifest(tensors=[TensorSpec(name=str(n), dtype="DTYPE_UINT8") for n in range(20_001)])
SMALL = opening(small_round()[0], 0)[0].header.manifest


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """Three processes, none of which can allocate more than `HEADROOM` beyond what it has."""
    sections = {"aggregator": {"quorum": 2, "absent_seconds": 600}}
    with Deployment(tmp_path_factory.mktemp("capped"), sections) as deployment:
        for service in deployment.services.values():
            cap = psutil.Process(service.process.pid).memory_info().data + HEADROOM
            resource.prlimit(service.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield deployment
        assert [each.process.poll() for each in deployment.services.values()] == [None] * 3


def flood(first, wrap):
    """A first message, and then megabytes without end."""
    chunks = (Chunk(offset=number * MIB, data=bytes(MIB)) for number in itertools.count())
    return itertools.chain([first], (wrap(chunk) for chunk in chunks))


@pytest.mark.parametrize(
    ("header", "limit"),
    [
        ({"manifest": TERABYTE}, "max_model_bytes = 17179869184"),
        ({"manifest": CROWD}, "max_tensors = 20000"),
        ({"update_count": 10_001}, "max_updates = 10000"),
        ({"request_id": "é" * 513}, "max_id_bytes = 1024"),
        ({"federation": "x" * MIB}, "max_id_bytes = 1024"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_detector_refuses_an_oversized_round_at_its_header(capped, header, limit):
    first = pb.ReviewRequest(header={"federation": "default", "manifest": SMALL} | header)
    with open_channel(capped.detector_address) as channel:
        messages = flood(first, lambda chunk: pb.ReviewRequest(chunk=chunk))
        code, details = outcome(DetectorServiceStub(channel).Review, messages)
    assert code == "RESOURCE_EXHAUSTED"
    assert limit in details


def test_the_aggregator_refuses_oversized_uploads_and_still_finishes_the_round(capped):
    a, b = capped.sites("ab")
    task = {"client_id": "a", "task_id": a.await_order().task_id, "num_examples": 1}
    for header, limit in (
        ({"manifest": TERABYTE}, "max_model_bytes"),
        ({"manifest": CROWD}, "max_tensors"),
        ({"client_id": "x" * MIB}, "max_id_bytes"),
    ):
        first = aggregator_pb2.SubmitUpdateRequest(header=task | header)
        messages = flood(first, lambda chunk: aggregator_pb2.SubmitUpdateRequest(chunk=chunk))
        code, details = outcome(a.link.stub().SubmitUpdate, messages)
        assert (code, limit in details) == ("RESOURCE_EXHAUSTED", True), details
    a.play()
    b.play()
    assert capped.wait_for_round(1).history[0].accepted == 2


def test_the_reputation_service_refuses_an_oversized_commit_at_its_first_message(capped):
    first = reputation_pb2.CommitRequest(federation="default", size=2**40)
    with open_channel(capped.services["reputation"].wait_listening()) as channel:
        messages = flood(first, lambda chunk: reputation_pb2.CommitRequest(data=chunk.data))
        code, details = outcome(ReputationServiceStub(channel).Commit, messages)
    assert (code, "max_commit_bytes" in details) == ("RESOURCE_EXHAUSTED", True)


@pytest.mark.parametrize(
    ("compression", "named"),
    [(None, "larger than max"), (grpc.Compression.Gzip, "'gzip' is disabled")],
)
def test_one_message_larger_than_the_cap_is_never_held_or_inflated(capped, compression, named):
    with open_channel(capped.address) as channel:
        join = channel.unary_unary("/fedwarden.v1.AggregatorService/Join")
        with pytest.raises(grpc.RpcError) as refusal:
            join(bytes(HEADROOM + MIB), compression=compression)
    assert named in refusal.value.details()


@pytest.mark.slow
def test_a_model_of_600_mb_is_reviewed_within_the_cap_and_the_default_message_limit(capped):
    base = {f"layer{number}": np.zeros(5_000_000, "f4") for number in range(30)}
    trained = dict.fromkeys(base, np.full(5_000_000, 0.01, "f4"))
    with RemoteGuard(capped.detector_address, "large") as guard:
        assert guard.judge(base, [Update("a", trained)]).verdicts["a"].accepted


@contextmanager
def stalled_review(address, tls):
    def messages():
        yield from opening(small_round()[0], 1)
        ended.wait()

    ended = threading.Event()
    with open_channel(address, read_tls(tls)) as channel:
        call = DetectorServiceStub(channel).Review.future(messages())
        call.add_done_callback(lambda _: ended.set())
        yield call


def test_stalled_callers_use_up_their_own_share_and_then_the_servers(tmp_path):
    certs = Certs(tmp_path)
    greedy, other, third = (certs.issue(name, "stack") for name in "abc")
    settings = {
        "tls": tls_table(certs.issue("detector", "service")),
        "limits": {
            "max_calls_per_caller": 2,
            "max_concurrent_calls": 3,
            "stream_idle_seconds": 600,
        },
        "metrics_listen": "127.0.0.1:0",
    }

    def ask(tls):
        with open_channel(server.address, read_tls(tls)) as channel:
            request = pb.EligibleRequest(federation="default")
            return " ".join(outcome(DetectorServiceStub(channel).Eligible, request))

    def wait_for_reviews(count):
        series = {"name": "fedwarden_rpc_open_calls", "rpc": "DetectorService/Review"}
        wait_until(lambda: scrape(server.metrics_address)(**series) == count)

    with detector(**settings) as server:
        with ExitStack() as stalls:
            for _ in range(2):
                stalls.enter_context(stalled_review(server.address, greedy))
            wait_for_reviews(2)
            assert "max_calls_per_caller = 2" in ask(greedy)
            assert ask(other) == "OK "
            stalls.enter_context(stalled_review(server.address, other))
            wait_for_reviews(3)
            assert "max_concurrent_calls = 3" in ask(third)
        wait_for_reviews(0)
        assert ask(greedy) == "OK "


def test_the_rate_is_counted_for_each_caller_and_each_second():
    now = 0.0
    admission = CallLimiter(Limits(max_calls_per_second=2), lambda: now)
    for caller in "aab":
        with admission.admit(caller):
            pass
    with pytest.raises(UnavailableError, match="max_calls_per_second = 2"), admission.admit("a"):
        pass
    now = 1.0
    with admission.admit("a"):
        pass


def test_a_stalled_upload_is_ended_by_name_and_the_others_finish_the_round(tmp_path):
    settings = {"quorum": 2, "min_clients": 3, "deadline_seconds": 1}
    with InProcess(tmp_path, limits={"stream_idle_seconds": 3}, **settings) as federation:
        slow, *others = federation.sites("abc")
        stalled = slow.stall(slow.train())
        assert "stream_idle_seconds = 3" in stalled.exception(120).details()
        slow.stall(slow.train())
        for site in others:
            site.play()
        assert federation.wait_for_round(1).history[0].accepted == 2


def test_a_lowered_id_limit_holds_for_clients_too():
    with detector(limits={"max_id_bytes": 64}) as server, closing(RemoteStore(server.address)) as s:
        s.ban("f", "x" * 64, operator="ops", reason="A test.")
        with pytest.raises(ValueError, match="max_id_bytes = 64"):
            s.ban("f", "x" * 65, operator="ops", reason="A test.")
