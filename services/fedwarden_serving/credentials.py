"""A server's side of mutual TLS."""

from datetime import UTC, datetime
from typing import Any

import grpc
import structlog
from cryptography import x509

from fedwarden.config.tls import TLS, read_tls
from fedwarden.errors import FedwardenError, InputError
from fedwarden_serving.identity import Role, identify
from fedwarden_serving.metrics import CERTIFICATE_EXPIRY

_log = structlog.get_logger()


def renewing_credentials(
    server: str, tls: TLS, also_trusted: bytes = b""
) -> grpc.ServerCredentials:
    """Credentials that look at the files again before each handshake.

    Args:
        also_trusted: The PEM root of more callers, which this server's own calls do not trust.
    """
    pem = read_tls(tls)
    try:
        identify(pem.cert, datetime.now(UTC)).require_role([Role.SERVICE], f"the {server}")
    except FedwardenError as error:
        raise InputError(f"{tls.cert}: {error}") from error

    def configuration() -> grpc.ServerCertificateConfiguration:
        expiry = x509.load_pem_x509_certificate(pem.cert).not_valid_after_utc
        CERTIFICATE_EXPIRY.labels(server).set(expiry.timestamp())
        roots = also_trusted + pem.ca
        return grpc.ssl_server_certificate_configuration([(pem.key, pem.cert)], roots)

    def renew() -> Any:  # A new configuration, or None to keep the current one.
        nonlocal pem
        previous, pem = pem, read_tls(tls, pem)
        if pem == previous:
            return None
        _log.info("certificate_renewed", cert=str(tls.cert))
        return configuration()

    return grpc.dynamic_ssl_server_credentials(configuration(), renew, True)
