"""Keeping valid the certificate of a site that joined by invitation.

The key stays the same, so a renewal replaces one file, and open connections pick it up.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import grpc
from cryptography import x509

from fedwarden.config.settings import tls_of
from fedwarden.config.site_certificates import from_site_authority, renewal_time
from fedwarden.config.tls import TLS, read_tls
from fedwarden.errors import DeniedError, FedwardenError
from fedwarden.files import write_atomically
from fedwarden.v1.enrolment_pb2 import RenewRequest
from fedwarden.v1.enrolment_pb2_grpc import EnrolmentServiceStub
from fedwarden.wire.channel import open_channel
from fedwarden.wire.status import error_of
from fedwarden_worker.settings import ConnectionSettings

_CALL_SECONDS = 10.0
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 3600.0
_log = logging.getLogger("fedwarden.worker")


@contextmanager
def renewing(settings: ConnectionSettings) -> Iterator[None]:
    """Renew the certificate whenever it is due: now, and for as long as the block runs.

    It does nothing for a certificate that came from elsewhere than `fedwarden join`.
    """
    tls = tls_of(settings.tls)
    if tls is None or not from_site_authority(certificate := certificate_in(tls)):
        yield
        return
    if has_expired(certificate):
        raise DeniedError(_expired(certificate))
    renewer = _Renewer(settings, tls, certificate)
    renewer.renew_if_due()
    thread = threading.Thread(target=renewer.run, name="renewal", daemon=True)
    thread.start()
    try:
        yield
    finally:
        renewer.stopped.set()
        thread.join()


def certificate_in(tls: TLS) -> x509.Certificate:
    return x509.load_pem_x509_certificate(read_tls(tls).cert)


def has_expired(certificate: x509.Certificate) -> bool:
    return datetime.now(UTC) > certificate.not_valid_after_utc


class _Renewer:
    """A failure never stops the training, since the certificate in use is still valid."""

    def __init__(self, settings: ConnectionSettings, tls: TLS, current: x509.Certificate) -> None:
        self.stopped = threading.Event()
        self._settings, self._tls, self._current = settings, tls, current
        self._recorded: x509.Certificate | None = None
        self._last_warning = ""

    def run(self) -> None:
        while True:
            left = (self._current.not_valid_after_utc - datetime.now(UTC)).total_seconds()
            pause = min(max(abs(left) / 20, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
            if self.stopped.wait(pause):
                return
            self.renew_if_due()

    def renew_if_due(self) -> None:
        try:
            self._current = certificate_in(self._tls)
            if has_expired(self._current):
                raise DeniedError(_expired(self._current))
            if datetime.now(UTC) >= renewal_time(self._current):
                self._renew()
        except (FedwardenError, OSError, ValueError) as error:
            if str(error) != self._last_warning:
                _log.warning("This site's certificate could not be renewed. %s", error)
            self._last_warning = str(error)

    def _renew(self) -> None:
        address = self._settings.aggregator
        if self._recorded != self._current:
            self._settings.sent_log().record("renewal", summary="A request for a new certificate.")
            self._recorded = self._current
        with open_channel(address, read_tls(self._tls)) as channel:
            try:
                answer = EnrolmentServiceStub(channel).Renew(RenewRequest(), _CALL_SECONDS)
            except grpc.RpcError as failure:
                raise error_of(failure, address) from None
        renewed = x509.load_pem_x509_certificate(pem := answer.certificate.encode())
        if renewed.public_key() != self._current.public_key():
            raise FedwardenError(f"{address} sent a certificate for another key.")
        if renewed != self._current:
            write_atomically(Path(self._tls.cert), pem, mode=0o644, durable=True)
            self._current, self._last_warning = renewed, ""
            _log.info("Renewed this site's certificate, until %s.", renewed.not_valid_after_utc)


def _expired(certificate: x509.Certificate) -> str:
    return (
        f"This site's certificate expired at {certificate.not_valid_after_utc:%Y-%m-%d %H:%M} UTC. "
        "Run `fedwarden join` in this folder again, with the same invitation."
    )
