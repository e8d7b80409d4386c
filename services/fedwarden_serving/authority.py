"""A small certificate authority, for those who have none. Its files are named as in Kubernetes."""

import ipaddress
import os
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedwarden.config.site_certificates import CLOCK_SKEW, key_bytes, new_key
from fedwarden.config.tls import TLS
from fedwarden.errors import InputError
from fedwarden.files import write_atomically
from fedwarden.updates import check_id
from fedwarden_serving.identity import Guest, Role, identity_uris

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class CertificateAuthority:
    """A root certificate and its key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def create(
        cls, folder: Path, *, now: datetime, days: float, title: str = "fedwarden CA"
    ) -> Self:
        """Write `ca.crt` and `ca.key`. An existing authority is never replaced."""
        if any((folder / name).exists() for name in ("ca.crt", "ca.key")):
            raise InputError(f"{folder} already holds an authority: choose another folder.")
        key = new_key()
        # A name of its own lets an old and a new authority be trusted side by side.
        name = _name(f"{title} {os.urandom(4).hex()}")
        root = _begin(name, name, key.public_key(), now, days, is_ca=True)
        certificate = root.sign(key, hashes.SHA256())
        _write(folder / "ca.key", key_bytes(key), 0o600)
        _write(folder / "ca.crt", certificate.public_bytes(_PEM), 0o644)
        return cls(certificate, key)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            certificate = x509.load_pem_x509_certificate((folder / "ca.crt").read_bytes())
            key = serialization.load_pem_private_key((folder / "ca.key").read_bytes(), None)
            if not isinstance(key, ec.EllipticCurvePrivateKey):
                raise ValueError("ca.key is of another kind")
            if key.public_key() != certificate.public_key():
                raise ValueError("ca.key is not the key of ca.crt")
        except (OSError, TypeError, ValueError) as error:
            raise InputError(
                f"{folder} holds no authority from `fedwarden certs ca`: {error}."
            ) from error
        return cls(certificate, key)

    def issue(
        self,
        folder: Path,
        name: str,
        role: Role,
        federations: Collection[str] | None,
        hosts: Collection[str] = (),
        *,
        now: datetime,
        days: float,
    ) -> TLS:
        """Write or renew `ca.crt`, `tls.crt` and `tls.key`. Only a service's can serve."""
        key = new_key()
        certificate = self.sign(
            key.public_key(), name, role, federations, hosts, now=now, days=days
        )
        root = self.certificate.public_bytes(_PEM)
        ca = folder / "ca.crt"
        # A bundle that already has this root may hold others, during a change of authority.
        if not ca.exists() or root not in ca.read_bytes():
            _write(ca, root, 0o644)
        _write(folder / "tls.key", key_bytes(key), 0o600)
        _write(folder / "tls.crt", certificate.public_bytes(_PEM), 0o644)
        return TLS(ca, folder / "tls.crt", folder / "tls.key")

    def sign(
        self,
        key: ec.EllipticCurvePublicKey,
        name: str,
        role: Role | Guest,
        federations: Collection[str] | None,
        hosts: Collection[str] = (),
        *,
        now: datetime,
        days: float,
    ) -> x509.Certificate:
        """A certificate for whoever holds the private half of `key`."""
        check_id(name, "certificate's id")
        for federation in federations or ():
            check_id(federation, "federation name")
        if now + timedelta(days) > (end := self.certificate.not_valid_after_utc):
            raise InputError(f"The authority expires on {end:%Y-%m-%d}: ask for fewer days.")
        names: list[x509.GeneralName] = [
            x509.UniformResourceIdentifier(uri) for uri in identity_uris(name, role, federations)
        ]
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if role is Role.SERVICE:
            names += map(_host, dict.fromkeys((*hosts, *_LOOPBACK)))
            uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
        elif hosts:
            raise InputError("Only a service's certificate has host names.")
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        # The id stays out of the subject, which is short and which TLS may take for a host name.
        return (
            _begin(_name(f"fedwarden {role}"), self.certificate.subject, key, now, days)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self.key, hashes.SHA256())
        )

    def days_left(self, now: datetime) -> float:
        """The longest that a new certificate can be valid."""
        return (self.certificate.not_valid_after_utc - now - timedelta(seconds=1)) / timedelta(1)


def _begin(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePublicKey,
    now: datetime,
    days: float,
    *,
    is_ca: bool = False,
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + timedelta(days))
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        if not host or not host.isascii() or set(host) & set(":/, "):
            raise InputError(
                f"{host!r} is not one host: give an ASCII DNS name or an IP address, with no port."
            ) from None
        return x509.DNSName(host)


def _write(path: Path, data: bytes, mode: int) -> None:
    """Replace the file at once, since a running service may read it at any moment."""
    write_atomically(path, data, mode=mode, parents=True, durable=True)
