"""The certificates of sites that joined by invitation renew themselves."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from fedwarden.errors import DeniedError
from fedwarden_serving import Role
from fedwarden_serving.authority import CertificateAuthority
from fedwarden_serving.certificate_registry import CertificateRegistry
from fedwarden_serving.identity import serial_of
from fedwarden_serving.invitations import read_records, write_records
from fedwarden_serving.site_authority import SiteAuthority
from fedwarden_worker import Worker
from fedwarden_worker.renewal import certificate_in, renewing
from support.federation import honest, in_background
from support.joining import Coordinator, Hospital
from support.waiting import wait_until


@pytest.fixture
def joined(tmp_path):
    coordinator = Coordinator(tmp_path / "coordinator")
    with coordinator.serving():
        site = Hospital(tmp_path / "site", coordinator.invite("a"))
        assert site.join().code == 0
        yield coordinator, site


def age(coordinator, site, days, life=365):
    """Make it as if the site had been given its certificate that many days ago."""
    authority, name = CertificateAuthority.load(coordinator.sites), site.settings().client_id
    key, then = certificate_in(site.tls).public_key(), datetime.now(UTC) - timedelta(days)
    old = authority.sign(key, name, Role.WORKER, ["default"], now=then, days=life)
    CertificateRegistry(coordinator.sites, authority).add(old)
    site.tls.cert.write_bytes(old.public_bytes(Encoding.PEM))
    records = read_records(coordinator.sites)
    (record,) = (each for each in records.values() if each.site == name)
    record.certificate = site.tls.cert.read_text()
    write_records(coordinator.sites, records)
    return old


@pytest.mark.parametrize(("days", "due"), [(120, False), (123, True), (364, True)])
def test_a_restart_renews_after_a_third_of_the_year(joined, days, due):
    coordinator, site = joined
    old = age(coordinator, site, days)
    with renewing(site.settings()):
        new = certificate_in(site.tls)
    assert (new.not_valid_after_utc > old.not_valid_after_utc) == due
    entries, _ = site.settings().sent_log().read()
    assert [each.kind for each in entries] == ["enrolment", *["renewal"] * due]
    site.call()


def test_join_renews_without_training(joined):
    coordinator, site = joined
    old = age(coordinator, site, 200)
    assert site.join().code == 0
    assert certificate_in(site.tls).not_valid_after_utc > old.not_valid_after_utc


def test_a_renewal_whose_answer_was_lost_gives_the_same_certificate_again(joined):
    coordinator, site = joined
    old, now = age(coordinator, site, 200), datetime.now(UTC)
    lost = SiteAuthority(coordinator.settings().enrolment, "default", now).renew(
        serial_of(old), now
    )
    with renewing(site.settings()):
        assert certificate_in(site.tls) == x509.load_pem_x509_certificate(lost.encode()) != old


def test_a_worker_renews_in_the_middle_of_a_round_and_finishes(joined, tmp_path):
    coordinator, site = joined
    others = [Hospital(tmp_path / name, coordinator.invite(name)) for name in "bc"]
    assert [each.join().code for each in others] == [0, 0]
    # A minute's life, of which the third that makes it due has nearly passed.
    old = age(coordinator, site, 17 / 86_400, life=60 / 86_400)

    def slow(task):
        wait_until(lambda: certificate_in(site.tls) != old)
        return honest(task)

    rest = [
        in_background(Worker(coordinator.address, honest, tls=each.tls, state_dir=None).run)
        for each in others
    ]
    with renewing(site.settings()):
        assert Worker(coordinator.address, slow, tls=site.tls, state_dir=None).run()
    assert all(each.result(120) for each in rest)


@pytest.mark.parametrize("command", ["invite --withdraw a", "certs revoke worker a"])
def test_a_revoked_certificate_cannot_renew_even_before_the_server_reads_the_list(joined, command):
    coordinator, site = joined
    old, now = age(coordinator, site, 200), datetime.now(UTC)
    assert coordinator(command).code == 0
    with renewing(site.settings()):
        assert certificate_in(site.tls) == old
    with pytest.raises(DeniedError, match="is revoked"):
        SiteAuthority(coordinator.settings().enrolment, "default", now).renew(serial_of(old), now)


def test_a_site_that_was_off_until_its_certificate_expired_needs_no_new_invitation(joined):
    coordinator, site = joined
    old = age(coordinator, site, 400)
    with pytest.raises(DeniedError, match="Run `fedwarden join`"), renewing(site.settings()):
        pass
    assert site.join().code == 0
    assert certificate_in(site.tls).public_key() == old.public_key()
    site.call()
