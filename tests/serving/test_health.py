"""Probes, reflection, listening and stopping."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest
from benchmarks.ports import free_address
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from fedwarden import InputError
from fedwarden.v1.detector_pb2 import EligibleRequest
from fedwarden.wire.channel import open_channel
from fedwarden_serving import Server, ServerSettings
from support.certs import Certs, tls_table
from support.detector import (
    detector,
    detector_stub,
    opening,
    outcome,
    reputation,
    small_round,
    update,
)
from support.metrics import scrape
from support.redis_server import RedisServer
from support.waiting import wait_until

PORTS = {"health_listen": "127.0.0.1:0", "metrics_listen": "127.0.0.1:0"}


def passes(server, service=""):
    """What the kubelet asks, without TLS."""
    with open_channel(server.health_address) as channel:
        response = HealthStub(channel).Check(HealthCheckRequest(service=service), timeout=120)
    return response.status == HealthCheckResponse.SERVING


def test_under_tls_readiness_follows_redis_through_both_services_and_liveness_does_not(tmp_path):
    tls = tls_table(Certs(tmp_path / "ca").issue("service", "service"))
    with (
        RedisServer(tmp_path / "redis") as redis,
        reputation(redis_url=redis.url, tls=tls, **PORTS) as store,
        detector(reputation=store.address, tls=tls, **PORTS) as server,
    ):
        wait_until(lambda: passes(store) and passes(server))
        assert scrape(server.metrics_address)("fedwarden_ready", server="detector") == 1
        redis.stop()
        wait_until(lambda: not passes(store) and not passes(server))
        assert passes(store, "liveness")
        assert passes(server, "liveness")
        assert scrape(server.metrics_address)("fedwarden_ready", server="detector") == 0
        redis.start()
        wait_until(lambda: passes(store) and passes(server))
        with detector_stub(server.health_address) as stub:
            assert (
                outcome(stub.Eligible, EligibleRequest(federation="default"))[0] == "UNIMPLEMENTED"
            )


def test_reflection_describes_the_services():
    with detector() as server, open_channel(server.address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        assert "fedwarden.v1.ReputationService" in database.get_services()
        file = database.FindFileContainingSymbol("fedwarden.v1.DetectorService")
    assert "Review" in [rpc.name for rpc in file.service[0].method]


def test_every_watcher_hears_of_a_change_and_none_holds_a_stop_up(tmp_path):
    with RedisServer(tmp_path) as redis, ExitStack() as stack:
        with reputation(redis_url=redis.url, stop_seconds=3600, **PORTS) as server:
            wait_until(lambda: passes(server))
            stub = HealthStub(stack.enter_context(open_channel(server.address)))
            leaving, staying = (stub.Watch(HealthCheckRequest(), timeout=120) for _ in range(2))
            assert next(leaving).status == next(staying).status == HealthCheckResponse.SERVING
            leaving.cancel()
            redis.stop()
            assert next(staying).status == HealthCheckResponse.NOT_SERVING
            stranger = HealthCheckRequest(service="another")
            assert next(stub.Watch(stranger)).status == HealthCheckResponse.SERVICE_UNKNOWN
            assert outcome(stub.Check, stranger)[0] == "NOT_FOUND"
        with pytest.raises(grpc.RpcError, match="is stopping"):
            next(staying)


@pytest.mark.parametrize("port", ["address", "health_address"])
def test_watches_come_under_the_limits_and_a_check_still_answers(port):
    with (
        detector(limits={"max_calls_per_caller": 2}, **PORTS) as server,
        open_channel(getattr(server, port)) as channel,
    ):
        stub, request = HealthStub(channel), HealthCheckRequest(service="liveness")
        watches = [stub.Watch(request) for _ in range(2)]
        assert all(next(watch).status == HealthCheckResponse.SERVING for watch in watches)
        assert "max_calls_per_caller = 2" in outcome(stub.Watch, request)[1]
        assert outcome(stub.Check, request) == ("OK", "")


def test_a_reflection_stream_takes_a_place_until_it_has_idled():
    def ask_twice():
        yield from [ServerReflectionRequest(list_services="")] * 2
        ended.wait()

    limits, ended = {"max_concurrent_calls": 1, "stream_idle_seconds": 3}, threading.Event()
    with detector(limits=limits) as server, open_channel(server.address) as channel:
        describe = ServerReflectionStub(channel).ServerReflectionInfo
        idle = describe(ask_twice(), timeout=120)
        idle.add_done_callback(lambda _: ended.set())
        assert next(idle) == next(idle)
        assert "max_concurrent_calls = 1" in outcome(describe, iter([]))[1]
        assert "stream_idle_seconds = 3" in idle.exception().details()
        assert outcome(describe, iter([]))[0] == "OK"


def test_a_stop_turns_probes_away_and_lets_a_review_finish():
    base, _ = small_round()
    resume = threading.Event()

    def messages():
        yield from opening(base, 1)
        resume.wait()
        yield from update("a", base)

    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        stack.callback(resume.set)
        server = (running := stack.enter_context(ExitStack())).enter_context(
            detector(stop_seconds=120, **PORTS)
        )
        call = stack.enter_context(detector_stub(server.address)).Review.future(messages())
        review = {"name": "fedwarden_rpc_open_calls", "rpc": "DetectorService/Review"}
        wait_until(lambda: passes(server) and scrape(server.metrics_address)(**review))
        stopped = pool.submit(running.close)
        wait_until(lambda: not passes(server))
        resume.set()
        assert call.result().ruling.round == 1
        stopped.result()


@pytest.mark.parametrize("listen", ["0.0.0.0:0", "[::]:0", "detector:50051"])
def test_beyond_loopback_a_server_needs_tls_or_to_be_told(listen):
    with pytest.raises(InputError, match=r"without TLS.*--insecure"):
        Server("detector", ServerSettings(listen=listen), [])
    with pytest.raises(InputError, match=r"The reputation service will not.*\[reputation\.tls\]"):
        Server("reputation", ServerSettings(listen=listen), [])
    assert Server("detector", ServerSettings(listen=listen, insecure=True), []).name == "detector"


@pytest.mark.parametrize("setting", ["listen", "health_listen", "metrics_listen"])
def test_a_port_that_is_taken_is_named(setting):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        expected = pytest.raises(InputError, match=f"cannot listen on {address}")
        with expected, detector(**{setting: address}):
            pass


def test_free_addresses_differ_and_are_none_that_the_system_hands_out():
    ports = [int(free_address().rpartition(":")[2]) for _ in range(500)]

    assert len(set(ports)) == 500
    assert max(ports) < 32768
