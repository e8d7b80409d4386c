"""Invitations and their records in format 1. The sample's keys guard nothing."""

import shutil
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from fedwarden.config.site_certificates import new_key
from fedwarden.wire.invitation import Invitation
from fedwarden_serving.identity import holder, serial_of
from fedwarden_serving.invitations import read_records
from fedwarden_serving.settings import EnrolmentSettings
from fedwarden_serving.site_authority import SiteAuthority
from fedwarden_worker.enrolment import enrol
from fedwarden_worker.sent_log import SentLog

SAMPLE = Path(__file__).parents[1] / "fixtures/invitations-1"


def test_an_open_invitation_still_enrols_and_a_used_one_still_renews(tmp_path):
    records = read_records(folder := shutil.copytree(SAMPLE / "sites", tmp_path / "sites"))
    then = next(iter(records.values())).used
    states = {each.site: each.state(then) for each in records.values()}
    assert states == {"a": "used", "b": "open", "c": "withdrawn"}
    authority = SiteAuthority(EnrolmentSettings(dir=folder), "default", then)

    invitation = Invitation.read(SAMPLE / "b.invitation")
    name = holder(x509.load_pem_x509_certificate(invitation.certificate.encode())).name
    request = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(new_key(), hashes.SHA256())
    site, _ = authority.enrol(name, invitation.digest(), request.public_bytes(Encoding.DER), then)
    assert site == "b"

    old = x509.load_pem_x509_certificate((SAMPLE / "a/tls.crt").read_bytes())
    renewed = authority.renew(serial_of(old), then + timedelta(200))
    new = x509.load_pem_x509_certificate(renewed.encode())
    assert (holder(new).name, new.public_key()) == ("a", old.public_key())
    assert new.not_valid_after_utc > old.not_valid_after_utc


def test_a_site_knows_that_it_has_joined(tmp_path):
    folder, sent = shutil.copytree(SAMPLE / "a", tmp_path / "certs"), SentLog(tmp_path / "sent")
    # The sample's certificate is valid for a year only.
    with patch("fedwarden_worker.enrolment.has_expired", return_value=False):
        assert not enrol(Invitation.read(SAMPLE / "a.invitation"), folder, sent, 1)
