"""`fedwarden certs revoke` against running services."""

import shutil
import threading
from contextlib import closing
from datetime import UTC, datetime

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from fedwarden import TLS, InputError, RemoteGuard
from fedwarden.config.tls import read_tls
from fedwarden.errors import DeniedError
from fedwarden.stores.remote import RemoteStore
from fedwarden.wire.channel import open_channel
from fedwarden_serving import Role
from fedwarden_serving.authority import CertificateAuthority
from fedwarden_serving.health import HealthProbe
from support.certs import Certs, tls_table
from support.commands import fedwarden
from support.deployed import run
from support.detector import detector, reputation
from support.federation import InProcess, honest
from support.metrics import scrape
from support.waiting import wait_until


class Office:
    """An authority that is used through the commands."""

    def __init__(self, folder):
        self.folder = folder
        assert self("ca").code == 0

    def __call__(self, *arguments):
        return fedwarden("certs", *arguments, "--dir", self.folder)

    def issue(self, role, name, out=None):
        out = out or self.folder / f"{role}-{name}"
        assert self("issue", role, name, "--out", out).code == 0
        return TLS(out / "ca.crt", out / "tls.crt", out / "tls.key")


@pytest.fixture
def office(tmp_path):
    return Office(tmp_path / "certs")


def refused(server, tls):
    """Whether a new connection with these files is turned away as revoked."""
    with closing(HealthProbe(server.address, tls, 120)) as probe:
        try:
            probe()
        except DeniedError as error:
            return "is revoked" in str(error)
    return False


def stolen(tls, folder):
    shutil.copytree(tls.cert.parent, folder)
    return TLS(folder / "ca.crt", folder / "tls.crt", folder / "tls.key")


def test_a_revoked_worker_is_refused_mid_run_and_the_others_finish(tmp_path):
    certs, revoked = Certs(tmp_path / "ca"), threading.Event()

    def waits_in_round_two(task):
        if task.round == 2:
            revoked.wait()
        return honest(task)

    settings = {"rounds": 3, "min_clients": 5, "deadline_seconds": 1, "quorum": 3}
    with InProcess(tmp_path, certs=certs, **settings) as federation:
        federation.callback(revoked.set)
        thief = federation.site("thief")
        runs = {name: federation.run_worker(name, waits_in_round_two)[1] for name in "abcd"}
        federation.wait_for_round(1)
        upload = thief.stall(thief.train())
        for name in ("d", "thief"):
            assert fedwarden("certs revoke worker", name, "--dir", certs.folder).code == 0
        assert "is revoked" in upload.exception(120).details()
        revoked.set()
        with pytest.raises(DeniedError, match="is revoked"):
            runs.pop("d").result(120)
        assert all(each.result(120) for each in runs.values())
        assert [sorted(each.verdicts) for each in federation.rulings()[1:]] == [list("abc")] * 2
        assert not federation.spooled("*.partial")


@pytest.mark.parametrize("role", Role)
def test_any_role_loses_its_open_calls_and_its_connection_serves_no_more(office, role):
    own, tls = office.issue("service", "own"), office.issue(role, "x")
    namesake = office.issue("admin" if role == "stack" else "stack", "x")
    with (
        reputation(tls=tls_table(own), metrics_listen="127.0.0.1:0") as server,
        open_channel(server.address, read_tls(tls)) as channel,
    ):
        next(
            watch := HealthStub(channel).Watch(HealthCheckRequest(service="liveness"), timeout=120)
        )
        assert "Revoked 1 certificate," in office("revoke", role, "x").out
        with pytest.raises(grpc.RpcError, match="is revoked") as ended:
            next(watch)
        assert ended.value.code() == grpc.StatusCode.PERMISSION_DENIED
        with pytest.raises(grpc.RpcError, match="is revoked"):
            channel.unary_unary("/fedwarden.v1.ReputationService/Ban")(b"", timeout=120)
        assert refused(server, tls)
        assert not refused(server, namesake)
        total = scrape(server.metrics_address)
        assert total("fedwarden_revoked_certificates", server="reputation") == 1


def test_every_earlier_certificate_of_a_holder_goes_and_a_kept_or_later_one_works(office, tmp_path):
    own, folder = office.issue("service", "own"), tmp_path / "elsewhere"
    # Issued with no copy in the authority's folder.
    first = CertificateAuthority.load(office.folder).issue(
        folder, "x", Role.ADMIN, None, now=datetime.now(UTC), days=1
    )
    first = stolen(first, tmp_path / "first")
    second = stolen(office.issue("admin", "x", folder), tmp_path / "second")
    third = office.issue("admin", "x", folder)
    assert "Revoked 2 certificates" in office("revoke", "admin", "x", "--keep", third.cert).out
    with detector(tls=tls_table(own)) as server:
        assert [refused(server, tls) for tls in (first, second, third)] == [True, True, False]
        assert office("revoke", "--cert", third.cert).code == 0
        wait_until(lambda: refused(server, third))
        assert refused(server, first)
        with closing(RemoteStore(server.address, tls=office.issue("admin", "x"))) as store:
            assert store.client_ids("default") == []
    with detector(tls=tls_table(office.issue("service", "new"))) as server:
        assert refused(server, first)


def test_a_list_that_is_damaged_or_gone_readmits_nobody_and_stops_a_start(office, caplog):
    own, tls = office.issue("service", "own"), office.issue("stack", "x")
    office("revoke", "stack", "x")
    file = own.ca.with_name("ca.crl")
    whole = file.read_bytes()
    with detector(tls=tls_table(own)) as server:
        for damaged in (b"", whole[:-30], whole + whole[:100], None):
            caplog.clear()
            file.unlink() if damaged is None else file.write_bytes(damaged)
            wait_until(lambda: "revocation_list_kept" in caplog.text)
            assert refused(server, tls)
    with (
        pytest.raises(InputError, match=r"no file .*detector\.revocation_list"),
        detector(tls=tls_table(own), revocation_list=file),
    ):
        pass
    with (
        pytest.raises(InputError, match=r"needs \[detector\.tls\]"),
        detector(revocation_list=file),
    ):
        pass
    file.write_bytes(whole[:-30])
    with pytest.raises(InputError, match=r"ca\.crl is not"), detector(tls=tls_table(own)):
        pass


@pytest.mark.parametrize("loss", ["gone", "older"])
def test_an_authority_that_lost_its_latest_list_readmits_nobody(office, loss):
    own, file = office.issue("service", "own"), office.folder / "ca.crl"
    first, second, third = (office.issue("stack", name) for name in "xyz")
    office("revoke", "stack", "x")
    older = file.read_bytes()
    office("revoke", "stack", "y")
    file.unlink() if loss == "gone" else file.write_bytes(older)

    office.issue("service", "own")
    assert office("revoke", "stack", "z").code == 0
    with detector(tls=tls_table(own)) as server:
        assert all(refused(server, each) for each in (first, second, third))


def test_two_authorities_lists_lie_side_by_side_and_one_may_be_der(office, tmp_path):
    other = Office(tmp_path / "other")
    own = office.issue("service", "own")
    own.ca.write_bytes(own.ca.read_bytes() + (other.folder / "ca.crt").read_bytes())
    callers = [each.issue("stack", "x") for each in (office, other)]
    callers = [TLS(own.ca, each.cert, each.key) for each in callers]
    other("revoke", "stack", "x")
    theirs = x509.load_pem_x509_crl((other.folder / "ca.crl").read_bytes())
    own.ca.with_name("ca.crl").write_bytes(theirs.public_bytes(Encoding.DER))
    with detector(tls=tls_table(own)) as server, RemoteGuard(server.address, tls=callers[0]) as g:
        assert g.eligible(["a"]) == ["a"]
        office("revoke", "stack", "x")
        wait_until(lambda: refused(server, callers[0]))
        assert refused(server, callers[1])


def test_openssl_reads_the_list_as_the_authoritys(office):
    good, bad = office.issue("worker", "good"), office.issue("worker", "bad")
    office("revoke", "worker", "bad")
    verify = "openssl", "verify", "-crl_check", "-CRLfile", office.folder / "ca.crl", "-CAfile"
    assert "OK" in run(*verify, good.ca, good.cert)
    with pytest.raises(AssertionError, match="certificate revoked"):
        run(*verify, bad.ca, bad.cert)


def test_a_mistake_revokes_nothing(office, tmp_path):
    tls, foreign = office.issue("worker", "a"), Certs(tmp_path / "other").issue("a", "worker")
    for arguments, named in (
        ((), "Give ROLE and NAME"),
        (("worker",), "Give ROLE and NAME"),
        (("worker", "a", "--cert", tls.cert), "Give ROLE and NAME"),
        (("admin", "a"), "no certificate of the admin 'a'"),
        (("worker", "a", "--keep", tls.cert), "Nothing is left"),
        (("--cert", tls.key), "not a PEM certificate"),
        (("--cert", tls.ca), "did not issue"),
        (("--cert", foreign.cert), "did not issue"),
        (("--cert", tmp_path / "missing"), "Cannot read"),
    ):
        assert named in office("revoke", *arguments).refusal
    assert not list(office.folder.rglob("*.crl"))
