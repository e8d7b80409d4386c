"""What a site that joins by invitation and its aggregator agree on. It needs `cryptography`."""

from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

SITE_AUTHORITY = "fedwarden sites CA"
"""How the name begins of the authority that an aggregator holds for its sites."""
CLOCK_SKEW = timedelta(hours=1)
"""How long before it was issued a certificate is valid."""


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_bytes(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def from_site_authority(certificate: x509.Certificate) -> bool:
    return certificate.issuer.rfc4514_string().startswith(f"CN={SITE_AUTHORITY} ")


def renewal_time(certificate: x509.Certificate) -> datetime:
    """After a third of its life, which leaves two thirds for a site that is switched off."""
    issued = certificate.not_valid_before_utc + CLOCK_SKEW
    return issued + (certificate.not_valid_after_utc - issued) / 3
