"""Every RPC of the three services, called with every kind of certificate."""

import re
import signal
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from benchmarks.ports import free_address

from fedwarden.config.tls import Pem, read_tls
from fedwarden.v1 import aggregator_pb2, detector_pb2, reputation_pb2
from fedwarden.wire.channel import open_channel
from fedwarden_aggregator.checkpoints import Model, save_model
from fedwarden_serving.processes import ServiceProcess
from support.certs import Certs, tls_variables
from support.detector import outcome, request_for
from support.federation import INITIAL
from support.redis_server import RedisServer

PROTOCOL = Path(__file__).parents[2] / "docs/reference/protocol.md"
ROLES = ("worker", "stack", "service", "admin")
ALLOWED = {
    "AggregatorService/GetJoinRecipe": {"worker"},
    "AggregatorService/Join": {"worker"},
    "AggregatorService/AwaitTask": {"worker"},
    "AggregatorService/GetModel": {"worker"},
    "AggregatorService/SubmitUpdate": {"worker"},
    "AggregatorService/SubmitEvaluation": {"worker"},
    "AggregatorService/SubmitFinalEvaluation": {"worker"},
    "AggregatorService/Leave": {"worker"},
    "AggregatorService/ReportPrivacy": {"worker"},
    "AggregatorService/GetVerdict": {"worker"},
    "AggregatorService/GetStatus": {"service", "admin"},
    "DetectorService/GetScreenRecipe": {"stack", "service", "admin"},
    "DetectorService/Screen": {"stack", "service"},
    "DetectorService/Eligible": {"stack", "service", "admin"},
    "DetectorService/ReviewAndRepair": {"stack", "service"},
    "DetectorService/Review": {"stack", "service"},
    "DetectorService/Evaluate": {"stack", "service", "admin"},
    "ReputationService/Read": {"service", "admin"},
    "ReputationService/Commit": {"service", "admin"},
    "ReputationService/RecordScreening": {"service", "admin"},
    "ReputationService/ListClients": {"service", "admin"},
    "ReputationService/ListHistory": {"service", "admin"},
    "ReputationService/Ban": {"admin"},
    "ReputationService/Pardon": {"admin"},
    "ReputationService/Vouch": {"admin"},
}
RPCS = {
    f"{service.name}/{rpc.name}": rpc
    for module in (aggregator_pb2, detector_pb2, reputation_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for rpc in service.methods
}
SERVED = {
    "reputation": ("Reputation",),
    "detector": ("Detector", "Reputation"),
    "aggregator": ("Aggregator",),
}
ANSWERS = {"OK", "INVALID_ARGUMENT", "ABORTED"}
"""The statuses of a caller that was let in. The requests are nearly empty."""


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    return Certs(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module")
def call_all(certs, tmp_path_factory):
    """Calls every RPC of three processes, and maps each server and RPC to its outcome."""
    folder, tls = tmp_path_factory.mktemp("services"), certs.issue("any", "service", None)
    addresses = {name: free_address() for name in SERVED}
    save_model(folder / "initial", Model(INITIAL))

    def call_all(pem):
        outcomes = {}
        for server, prefixes in SERVED.items():
            with open_channel(addresses[server], pem) as channel:
                for name in filter(lambda name: name.startswith(prefixes), RPCS):
                    call = channel.stream_stream(f"/fedwarden.v1.{name}")
                    outcomes[server, name] = outcome(call, iter([request_for(RPCS[name])]))
        return outcomes

    with ExitStack() as stack:
        env = {
            "FEDWARDEN_REPUTATION__REDIS_URL": stack.enter_context(RedisServer(folder / "db")).url,
            "FEDWARDEN_DETECTOR__REPUTATION": addresses["reputation"],
            "FEDWARDEN_AGGREGATOR__DETECTOR": addresses["detector"],
            "FEDWARDEN_AGGREGATOR__STATE_DIR": str(folder / "state"),
            "FEDWARDEN_AGGREGATOR__INITIAL_MODEL": str(folder / "initial"),
            "FEDWARDEN_AGGREGATOR__ABSENT_SECONDS": "0.3",
        }
        processes = []
        for name, address in addresses.items():
            own, log = env | tls_variables(name, tls), folder / f"{name}.log"
            processes.append(ServiceProcess(name, "--listen", address, log=log, env=own))
            stack.callback(processes[-1].stop, signal.SIGKILL)
        for process in processes:
            process.wait_ready(tls=tls)
        yield call_all


def test_the_table_has_every_rpc():
    assert set(ALLOWED) == set(RPCS)


def test_the_docs_give_the_same_table_and_describe_every_rpc():
    documented = {}
    reference = PROTOCOL.read_text("utf-8")
    for line in reference.splitlines():
        if re.match(r"\| (Aggregator|Detector|Reputation) \|", line):
            service, calls, *marks = map(str.strip, line.split("|")[1:-1])
            roles = {role for role, mark in zip(ROLES, marks, strict=True) if mark}
            documented |= {f"{service}Service/{call}": roles for call in re.findall(r"\w+", calls)}
    assert documented == ALLOWED
    assert [rpc.name for rpc in RPCS.values() if f"`{rpc.name}`" not in reference] == []


@pytest.mark.parametrize("role", ROLES)
def test_a_role_reaches_its_own_calls_and_no_other(call_all, certs, role):
    for (server, rpc), (code, details) in call_all(read_tls(certs.issue("x", role))).items():
        if role in ALLOWED[rpc]:
            assert code in ANSWERS, (server, rpc, details)
        else:
            assert code == "PERMISSION_DENIED", (server, rpc)
            assert f"has the role {role}" in details


@pytest.mark.parametrize("federations", [["other"], ["Default", "*", "default "], []])
@pytest.mark.parametrize("role", ROLES)
def test_a_certificate_for_other_federations_reaches_nothing(call_all, certs, role, federations):
    outcomes = call_all(read_tls(certs.issue("x", role, federations)))
    for (server, rpc), (code, details) in outcomes.items():
        assert code == "PERMISSION_DENIED", (server, rpc, details)
        assert ("does not permit the federation" in details) == (role in ALLOWED[rpc])


@pytest.mark.parametrize("role", ROLES)
def test_an_expired_or_a_foreign_certificate_does_not_connect(call_all, certs, role, tmp_path):
    expired = certs.issue("x", role, None, expired=True)
    foreign = replace(Certs(tmp_path).issue("x", role, None), ca=expired.ca)
    for tls in (expired, foreign):
        assert {code for code, _ in call_all(read_tls(tls)).values()} == {"UNAVAILABLE"}


def test_without_a_certificate_or_without_tls_nobody_connects(call_all, certs):
    for pem in (Pem((certs.folder / "ca.crt").read_bytes(), None, None), None):
        assert {code for code, _ in call_all(pem).values()} == {"UNAVAILABLE"}
