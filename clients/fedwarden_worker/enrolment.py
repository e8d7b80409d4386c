"""Turning an invitation into a certificate, for a key that is made here and never leaves.

A site's folder of certificates holds:

ca.crt, tls.crt, tls.key    as from `fedwarden certs issue`
joined.json                 the site, and the invitation that they came from; written last
FINGERPRINT.key             the new key, from before it is first shown until all else is written

So a site that is killed at any moment repeats its request with the same key.
"""

import json
import logging
import time
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedwarden.config.locks import locked
from fedwarden.config.site_certificates import key_bytes, new_key
from fedwarden.config.tls import TLS
from fedwarden.errors import (
    DeniedError,
    FedwardenError,
    FormatError,
    InputError,
    UnavailableError,
    check_format,
)
from fedwarden.files import write_atomically
from fedwarden.v1.enrolment_pb2 import EnrolRequest
from fedwarden.v1.enrolment_pb2_grpc import EnrolmentServiceStub
from fedwarden.wire.channel import open_channel
from fedwarden.wire.invitation import Invitation
from fedwarden.wire.status import error_of
from fedwarden_worker.renewal import certificate_in, has_expired
from fedwarden_worker.sent_log import SentLog

_VERSION = 1
_CALL_SECONDS, _PAUSE_SECONDS = 30.0, 0.5
_UNTRUSTED = ("CERTIFICATE_VERIFY_FAILED", "Hostname Verification Check failed", "Peer name")
"""How gRPC says that it refused a server's certificate. Its status is that of any outage."""
_log = logging.getLogger("fedwarden.worker")


def enrol(invitation: Invitation, folder: Path, sent: SentLog, timeout: float | None) -> bool:
    """Give `folder` a valid certificate, and return whether the aggregator had to be asked."""
    tls = TLS(folder / "ca.crt", folder / "tls.crt", key_file := folder / "tls.key")
    marker, name = folder / "joined.json", invitation.fingerprint()
    pending = folder / f"{name}.key"
    with locked(folder):
        _require_same_study(invitation, folder / "ca.crt")
        joined = _joined_by(marker, invitation.site) == name
        if joined:
            pending.unlink(missing_ok=True)
            if (folder / "tls.crt").exists() and not has_expired(certificate_in(tls)):
                return False
        elif not pending.exists():
            write_atomically(pending, key_bytes(new_key()), mode=0o600, durable=True)
        key = _load_key(key_file if joined else pending)
        request = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(key, hashes.SHA256())
        sent.record(
            "enrolment",
            summary="This site's public key, to get a certificate for it.",
            aggregator=invitation.address,
            invitation=name,
            certificate_request=request.public_bytes(serialization.Encoding.PEM).decode(),
        )
        pem = _ask(invitation, request.public_bytes(serialization.Encoding.DER), timeout)
        if x509.load_pem_x509_certificate(pem).public_key() != key.public_key():
            raise FedwardenError(f"{invitation.address} sent a certificate for another key.")
        write_atomically(folder / "tls.crt", pem, mode=0o644, durable=True)
        if not joined:
            write_atomically(folder / "ca.crt", invitation.authority.encode(), durable=True)
            write_atomically(key_file, key_bytes(key), mode=0o600, durable=True)
            record = {"version": _VERSION, "site": invitation.site, "invitation": name}
            write_atomically(marker, json.dumps(record).encode(), durable=True)
            pending.unlink()
    return True


def _joined_by(marker: Path, site: str) -> str | None:
    """The fingerprint of the invitation by which this site joined, if it has."""
    try:
        record = json.loads(marker.read_bytes())
        check_format(record["version"], _VERSION, str(marker))
        owner, invitation = record["site"], str(record["invitation"])
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError) as error:
        raise FormatError(f"{marker} is damaged: restore it from a backup.") from error
    if owner != site:
        raise InputError(f"{marker.parent} holds the key of {owner!r}: join in an empty folder.")
    return invitation


def _require_same_study(invitation: Invitation, trusted: Path) -> None:
    """Another study's certificate must not replace the one that this folder holds."""
    if trusted.exists():
        ours = set(x509.load_pem_x509_certificates(trusted.read_bytes()))
        if ours.isdisjoint(x509.load_pem_x509_certificates(invitation.authority.encode())):
            raise InputError(
                f"This invitation is from another authority than {trusted}, and so for another "
                "study: join in an empty folder."
            )


def _load_key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key
    except (OSError, TypeError, ValueError):
        pass
    raise InputError(
        f"This site's key {path} is missing or damaged: restore it, or ask the coordinator for a "
        "new invitation."
    )


def _ask(invitation: Invitation, csr: bytes, timeout: float | None) -> bytes:
    request = EnrolRequest(certificate_request=csr, invitation_digest=invitation.digest())
    address, started, warned = invitation.address, time.monotonic(), set[str]()
    while True:
        with open_channel(address, invitation.credentials()) as channel:
            try:
                answer = EnrolmentServiceStub(channel).Enrol(request, _CALL_SECONDS)
                return answer.certificate.encode()
            except grpc.RpcError as failure:
                error = error_of(failure, address)
        if not isinstance(error, UnavailableError):
            raise error
        if any(sign in str(error) for sign in _UNTRUSTED):
            raise DeniedError(
                f"The server at {address} is not the one that the invitation pins, so it was told "
                "nothing. The invitation was altered or is for an earlier study, a proxy "
                f"intercepts TLS, or this machine's clock is wrong. ({error})"
            )
        if timeout is not None and time.monotonic() - started >= timeout:
            raise UnavailableError(
                f"Gave up after {timeout:g} s. Run the same command to try again. No answer from "
                f"{error}"
            )
        hint = "If it runs and can be reached, it is not the one that wrote this invitation. "
        hint *= "Connection refused" not in str(error)
        if hint not in warned:
            _log.warning("Waiting for the aggregator. %sNo answer from %s", hint, error)
            warned.add(hint)
        time.sleep(_PAUSE_SECONDS)
