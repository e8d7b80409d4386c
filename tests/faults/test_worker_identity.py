"""A worker is whom its certificate names, on any connection and after any renewal."""

from contextlib import closing

import pytest

from fedwarden import Standing
from fedwarden.errors import DeniedError
from fedwarden.v1 import aggregator_pb2 as pb
from support.certs import Certs
from support.federation import InProcess, Site


@pytest.fixture
def federation(tmp_path):
    with InProcess(tmp_path, certs=Certs(tmp_path / "ca"), rounds=2, quorum=2) as federation:
        yield federation


def test_a_worker_cannot_join_submit_or_read_as_another(federation):
    a, b = federation.sites("ab")
    result = a.train()
    b.await_order()
    for call in (
        lambda stub, _: stub.Join(pb.JoinRequest(client_id="a")),
        lambda stub, _: stub.AwaitTask(pb.AwaitTaskRequest(client_id="a")),
        lambda stub, _: list(stub.GetModel(pb.GetModelRequest(client_id="a"))),
        lambda stub, _: stub.SubmitUpdate(iter(a.messages(result))),
        lambda stub, _: stub.GetVerdict(pb.GetVerdictRequest(client_id="a")),
    ):
        with pytest.raises(DeniedError, match="names 'b', not 'a'"):
            b.link.call(call)
    assert federation.status().received == 0
    a.submit(result)
    b.play()
    federation.wait_for_round(1)
    assert b.link.stub().GetVerdict(pb.GetVerdictRequest()).verdict.client_id == "b"


def test_a_renewed_certificate_keeps_the_reputation(federation):
    tls = federation.tls("a", "worker")
    with closing(Site(federation.address, "a", tls)) as a:
        a.session.join(None, [])
        b = federation.site("b")
        for number in (1, 2):
            a.play()
            b.play()
            federation.wait_for_round(number)
            federation.certs.issue("a", "worker", folder=tls.ca.parent)
    assert {name: record.reviews for name, record in federation.records().items()} == {
        "a": 2,
        "b": 2,
    }


def test_a_ban_holds_at_once_on_open_connections_new_certificates_and_stored_updates(federation):
    a, b = federation.sites("ab")
    late = a.train()
    b.play()
    for name in "ab":
        federation.store.ban("default", name, operator="ops", reason="A test.")
    with pytest.raises(DeniedError, match="banned"):
        a.submit(late)
    with closing(Site(federation.address, "a", federation.tls("a", "worker"))) as again:
        for site in (a, again):
            with pytest.raises(DeniedError, match="banned"):
                site.session.model(a.order.task_id)
    for site in federation.sites("cd"):
        site.play()
    federation.wait_for_round(1)
    verdicts = federation.rulings()[0].verdicts
    assert {name for name, verdict in verdicts.items() if verdict.accepted} <= {"c", "d"}
    assert all(verdicts[name].standing is Standing.BANNED for name in set(verdicts) - {"c", "d"})
