"""Certificates of other authorities, and certificates that change while services run."""

import codecs
import shutil
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest

from fedwarden import TLS, InputError, RemoteGuard, UnavailableError
from fedwarden.errors import DeniedError
from fedwarden.stores.remote import RemoteStore
from support.certs import Certs, tls_table
from support.company import Company
from support.detector import detector, small_round
from support.metrics import scrape
from support.waiting import wait_until

SERVICE = ("urn:fedwarden:service:detector", "urn:fedwarden:federation:*")
DEFAULT = "urn:fedwarden:federation:default"
SAVED = {
    "as issued": bytes,
    "with CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "with a byte-order mark": lambda data: codecs.BOM_UTF8 + data,
    "from PKCS #12": lambda data: data.replace(b"-----B", b"Bag Attributes\n  name: x\n-----B"),
    "with no last newline": bytes.strip,
}


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    return Company(tmp_path_factory.mktemp("company"))


@pytest.fixture(scope="module")
def address(company):
    with detector(tls=tls_table(company.issue(*SERVICE, host="localhost"))) as server:
        yield by_name(server)


def by_name(server):
    return server.address.replace("127.0.0.1", "localhost")


def ask(address, tls, timeout=120):
    with RemoteGuard(address, tls=tls, timeout=timeout) as guard:
        return guard.eligible(["a"])


@pytest.mark.parametrize("style", SAVED)
def test_another_authoritys_chain_works_at_both_ends_however_it_was_saved(company, style):
    own = company.issue(*SERVICE, host="localhost", save=SAVED[style])
    caller = company.issue("urn:fedwarden:stack:flower", DEFAULT, save=SAVED[style])
    with detector(tls=tls_table(own)) as server:
        assert ask(by_name(server), caller) == ["a"]


def test_the_id_is_the_uris_whatever_the_subject_other_names_or_the_message_say(company, address):
    uris = ("spiffe://example.org/ops", "urn:fedwarden:admin:Zo%C3%AB:1", DEFAULT)
    tls = company.issue(*uris, subject="CN=root", host="root.example.org")
    with closing(RemoteStore(address, tls=tls)) as store:
        store.ban("default", "z", operator="somebody else", reason="A test.")
        assert store.history("default")[-1].event.operator == "Zoë:1"


@pytest.mark.parametrize(
    "uris",
    [
        (),
        (DEFAULT,),
        ("urn:fedwarden:root:x", DEFAULT),
        ("urn:fedwarden:stack:", DEFAULT),
        ("urn:fedwarden:stack", DEFAULT),
        ("urn:fedwarden:stack:%ff", DEFAULT),
        ("urn:fedwarden:stack:x", "urn:fedwarden:admin:x", DEFAULT),
    ],
)
def test_a_trusted_certificate_without_exactly_one_identity_gets_nothing(company, address, uris):
    with pytest.raises(DeniedError, match="exactly one URI name"):
        ask(address, company.issue(*uris, subject="CN=admin"))


def test_a_connection_does_not_outlive_its_certificate(company, address):
    tls = company.issue("urn:fedwarden:stack:x", DEFAULT, lifetime=timedelta(seconds=5))
    with RemoteGuard(address, tls=tls) as guard:
        assert guard.eligible(["a"]) == ["a"]
        with pytest.raises(DeniedError, match="expired at"):
            wait_until(lambda: time.sleep(0.1) or not guard.eligible(["a"]))


def test_a_caller_refuses_a_server_of_another_authority_or_another_name(company, address, tmp_path):
    tls = company.issue("urn:fedwarden:stack:x", DEFAULT)
    for target, files in (
        (address, replace(tls, ca=Certs(tmp_path).folder / "ca.crt")),
        (address.replace("localhost", "127.0.0.1"), tls),
    ):
        assert "verif" in handshake_failure(target, files).lower()


def handshake_failure(address, tls):
    def cause():
        with pytest.raises(UnavailableError) as failure:
            ask(address, tls, timeout=0.3)
        # gRPC reports only its last error, which may be that nothing listens on ::1.
        message = str(failure.value)
        return "Deadline" not in message and "ipv6" not in message and message

    return wait_until(cause)


def test_the_authority_is_replaced_under_a_running_server_and_caller(tmp_path):
    old, new = Certs(tmp_path / "old"), Certs(tmp_path / "new")
    roots = b"".join((each.folder / "ca.crt").read_bytes() for each in (old, new))
    own, caller, left_behind = (old.issue("x", role) for role in ("service", "stack", "stack"))
    with (
        detector(tls=tls_table(own)) as server,
        RemoteGuard(server.address, tls=caller) as guard,
    ):
        rounds = [guard.judge(*small_round("a")).round]
        for tls in (own, caller, left_behind):
            tls.ca.write_bytes(roots)
        for tls, role in ((own, "service"), (caller, "stack")):
            new.issue("x", role, folder=tls.ca.parent)
            rounds.append(guard.judge(*small_round("a")).round)
        assert ask(server.address, left_behind) == ["a"]
        for tls in (own, caller):
            shutil.copy(new.folder / "ca.crt", tls.ca)
        rounds.append(guard.judge(*small_round("a")).round)
        assert rounds == [1, 2, 3, 4]
        with pytest.raises(UnavailableError):
            ask(server.address, left_behind, timeout=0.5)


def test_a_secret_that_kubernetes_swaps_is_picked_up_and_a_half_written_one_is_not(
    company, tmp_path
):
    first, second = (
        company.issue(*SERVICE, host="localhost", lifetime=timedelta(hours=hours))
        for hours in (1, 11)
    )
    (data := tmp_path / "..data").symlink_to(first.ca.parent)
    own = TLS(data / "ca.crt", data / "tls.crt", data / "tls.key")
    caller = company.issue("urn:fedwarden:stack:x", DEFAULT)
    with detector(tls=tls_table(own), metrics_listen="127.0.0.1:0") as server:

        def hours_left():
            assert ask(by_name(server), caller) == ["a"]
            name = "fedwarden_certificate_expiry_timestamp_seconds"
            expiry = scrape(server.metrics_address)(name, server="detector")
            return round((expiry - time.time()) / 3600)

        first.cert.write_bytes(second.cert.read_bytes()[:300])
        assert hours_left() == 1
        data.unlink()
        data.symlink_to(second.ca.parent)
        assert hours_left() == 11


def test_a_server_does_not_start_with_files_that_cannot_serve(tmp_path):
    certs = Certs(tmp_path)
    good, other = certs.issue("x", "service"), certs.issue("x", "worker")
    for tls, named in (
        (replace(good, key=other.key), "the key the certificate's"),
        (replace(good, ca=good.key), "must be PEM files"),
        (replace(good, cert=tmp_path / "gone"), "gone"),
        (certs.issue("x", "service", expired=True), "expired at"),
        (other, "has the role worker"),
    ):
        with pytest.raises(InputError, match=named), detector(tls=tls_table(tls)):
            pass
