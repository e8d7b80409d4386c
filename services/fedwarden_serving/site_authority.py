"""The authority that an aggregator holds, to enrol invited sites and renew their certificates.

It is a root of its own, which only that aggregator trusts, and only for workers. So its key opens
nothing that the aggregator does not already control, and no service needs the main authority's.

The aggregator and the operator's commands change its folder under one lock. A change is on disk
before it is answered.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from fedwarden.config.locks import locked
from fedwarden.config.site_certificates import (
    SITE_AUTHORITY,
    from_site_authority,
    key_bytes,
    new_key,
    renewal_time,
)
from fedwarden.errors import DeniedError, InputError
from fedwarden.updates import check_id
from fedwarden.wire.invitation import Invitation
from fedwarden_serving.authority import CertificateAuthority
from fedwarden_serving.certificate_registry import CertificateRegistry
from fedwarden_serving.identity import Guest, Role, Serial, serial_of
from fedwarden_serving.invitations import FILE_NAME, InvitationRecord, read_records, write_records
from fedwarden_serving.revocation import refusal, revoked_in
from fedwarden_serving.settings import EnrolmentSettings

_AUTHORITY_DAYS = 7300
_ASK = "Ask the coordinator for a new invitation."


class SiteAuthority:
    """The authority in `settings.dir`, which is made if there is none."""

    def __init__(self, settings: EnrolmentSettings, federation: str, now: datetime) -> None:
        self._folder, self._days = settings.dir, settings.certificate_days
        self._federation = federation
        with locked(folder := settings.dir):
            if not any((folder / name).exists() for name in ("ca.crt", FILE_NAME)):
                (folder / "ca.key").unlink(missing_ok=True)  # From a start that was cut short.
                CertificateAuthority.create(
                    folder, now=now, days=_AUTHORITY_DAYS, title=SITE_AUTHORITY
                )
            self._authority = CertificateAuthority.load(folder)
        self._registry = CertificateRegistry(folder, self._authority)
        if not from_site_authority(self._authority.certificate):
            raise InputError(
                f"{folder} holds another authority, whose key no service should have: give "
                "aggregator.enrolment.dir a folder of its own."
            )

    @property
    def root(self) -> bytes:
        return self._authority.certificate.public_bytes(Encoding.PEM)

    @property
    def revocation_list(self) -> Path:
        return self._registry.list_file

    def invite(self, site: str, address: str, roots: str, now: datetime, days: float) -> Invitation:
        """A new invitation, in place of the site's unused ones. `roots` are what it pins."""
        check_id(site, "site name")
        name, key, expires = secrets.token_hex(16), new_key(), now + timedelta(days)
        # It outlasts the invitation, since a failed handshake could not tell the site why.
        certificate = self._authority.sign(
            key.public_key(), name, Guest.INVITEE, (), now=now, days=self._authority.days_left(now)
        )
        invitation = Invitation(
            site, address, _when(expires), roots, _pem(certificate), key_bytes(key).decode()
        )
        with self._records() as records:
            for record in records.values():
                if record.site == site and record.state(now) == "open":
                    record.ended = "replaced"
            records[name] = InvitationRecord(site=site, digest=invitation.digest(), expires=expires)
        return invitation

    def withdraw(self, site: str, now: datetime) -> int:
        """End the site's invitations, and return how many certificates that revoked."""
        with self._records() as records:
            for record in records.values():
                if record.site == site:
                    record.ended = record.ended or "withdrawn"
            return self._revoke(site, now)

    def enrol(self, name: str, digest: str, request: bytes, now: datetime) -> tuple[str, str]:
        """Spend the invitation `name` on the key of a CSR, and return the site and its certificate.

        The key that spent it may ask again at any time.
        """
        key = _requested_key(request)
        with self._records() as records:
            if (record := records.get(name)) is None:
                raise DeniedError(f"The aggregator has no record of this invitation. {_ASK}")
            if digest != record.digest:
                raise DeniedError(
                    "This invitation was altered: it is not the one that the coordinator wrote."
                )
            _require_usable(record, key, now)
            if record.used is None:
                # A site has one key. It is invited again when that key is lost or has leaked.
                self._revoke(record.site, now)
                for other in records.values():
                    if other.site == record.site and other.state(now) == "used":
                        other.ended = "replaced"
                record.used = now
            return record.site, self._current(record, key, now)

    def renew(self, serial: Serial, now: datetime) -> str:
        """The newest certificate for the key of this one."""
        with self._records() as records:
            # The server's own copy of the list may be a moment old.
            if serial in revoked_in(self.revocation_list):
                raise refusal(serial)
            if (copy := self._registry.copy_of(serial.number)).exists():
                key = cast(ec.EllipticCurvePublicKey, self._registry.load(copy).public_key())
                for record in records.values():
                    if not record.ended and _is_for(record, key):
                        return self._current(record, key, now)
        raise DeniedError(f"This certificate comes from no standing invitation. {_ASK}")

    def _current(
        self, record: InvitationRecord, key: ec.EllipticCurvePublicKey, now: datetime
    ) -> str:
        """Nothing is signed before it is due, so a repeated call gets the same certificate."""
        if record.certificate:
            newest = x509.load_pem_x509_certificate(record.certificate.encode())
            if (serial := serial_of(newest)) in revoked_in(self.revocation_list):
                raise refusal(serial)
            if now < renewal_time(newest):
                return record.certificate
        days = min(self._days, self._authority.days_left(now))
        newest = self._authority.sign(
            key, record.site, Role.WORKER, [self._federation], now=now, days=days
        )
        self._registry.add(newest)
        record.certificate = _pem(newest)
        return record.certificate

    def _revoke(self, site: str, now: datetime) -> int:
        if found := self._registry.issued_to(Role.WORKER, site):
            self._registry.revoke(found, now)
        return len(found)

    @contextmanager
    def _records(self) -> Iterator[dict[str, InvitationRecord]]:
        """The records, to change. They are stored unless the block raises."""
        with locked(self._folder):
            records = read_records(self._folder)
            before = {name: record.model_copy() for name, record in records.items()}
            yield records
            if records != before:
                write_records(self._folder, records)


def _require_usable(
    record: InvitationRecord, key: ec.EllipticCurvePublicKey, now: datetime
) -> None:
    this = f"The invitation for {record.site!r}"
    if record.ended == "withdrawn":
        raise DeniedError(f"{this} was withdrawn by the coordinator.")
    if record.ended == "replaced":
        raise DeniedError(f"{this} was replaced by a newer one. Join with that one.")
    if record.used and not _is_for(record, key):
        raise DeniedError(
            f"{this} was already used, at {_when(record.used)}, and works only once. If that was "
            "you, run this command in the folder where you joined. If not, tell the coordinator, "
            "who can withdraw it and invite you again."
        )
    if record.state(now) == "expired":
        raise DeniedError(f"{this} expired at {_when(record.expires)}. {_ASK}")


def _requested_key(request: bytes) -> ec.EllipticCurvePublicKey:
    """Only the key is taken from a CSR. The invitation decides whom the certificate names."""
    try:
        parsed = x509.load_der_x509_csr(request)
        key, signed = parsed.public_key(), parsed.is_signature_valid
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
        raise InputError("The certificate request is not PKCS #10 in DER.") from error
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)):
        raise InputError("The certificate request needs an ECDSA key on the curve P-256.")
    if not signed:
        raise InputError("The certificate request is not signed by its own key.")
    return key


def _is_for(record: InvitationRecord, key: ec.EllipticCurvePublicKey) -> bool:
    pem = record.certificate
    return pem is not None and x509.load_pem_x509_certificate(pem.encode()).public_key() == key


def _pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(Encoding.PEM).decode()


def _when(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"
