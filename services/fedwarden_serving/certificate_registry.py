"""What an authority's folder knows of its certificates, so that they can be revoked.

issued/SERIAL.crt   a copy of each certificate, which outlasts its renewal
ca.crl              the revocation list, of which each service needs a copy
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from fedwarden.errors import DeniedError, InputError
from fedwarden.files import write_atomically
from fedwarden_serving.authority import CertificateAuthority
from fedwarden_serving.identity import Caller, Role, holder
from fedwarden_serving.revocation import LIST_NAME, read_lists


@dataclass(frozen=True)
class CertificateRegistry:
    """The authority in `folder`, with every certificate of its own that lies under there."""

    folder: Path
    authority: CertificateAuthority

    @property
    def list_file(self) -> Path:
        return self.folder / LIST_NAME

    def load(self, path: Path) -> x509.Certificate:
        """A certificate that this authority issued."""
        try:
            certificate = x509.load_pem_x509_certificate(path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except ValueError as error:
            raise InputError(f"{path} is not a PEM certificate, such as a tls.crt.") from error
        root = self.authority.certificate
        if certificate.issuer != root.subject or certificate == root:
            raise InputError(f"The authority in {self.folder} did not issue {path}.")
        return certificate

    def keep(self, path: Path) -> None:
        """Keep a copy of the certificate in this file, if there is one of ours."""
        with suppress(InputError):
            self.add(self.load(path))

    def add(self, certificate: x509.Certificate) -> None:
        data = certificate.public_bytes(Encoding.PEM)
        write_atomically(self.copy_of(certificate.serial_number), data, parents=True, durable=True)

    def copy_of(self, serial_number: int) -> Path:
        return self.folder / "issued" / f"{serial_number:x}.crt"

    def issued_to(self, role: Role, name: str) -> set[x509.Certificate]:
        found = self._found("*.crt")
        return {each for _, each, who in found if (who.role, who.name) == (role, name)}

    def revoke(self, certificates: Collection[x509.Certificate], now: datetime) -> list[Path]:
        """Add them to the list, and return the services' folders under ours, which now have it."""
        root, key = self.authority.certificate, self.authority.key
        services = [
            path.parent for path, _, who in self._found("tls.crt") if who.role is Role.SERVICE
        ]
        entries = self._entries(self.folder)
        # Their copies know more if ours was lost, or came back from a backup.
        for folder in services:
            with suppress(InputError):
                entries |= self._entries(folder)
        for serial in {each.serial_number for each in certificates} - entries.keys():
            entries[serial] = x509.RevokedCertificateBuilder(serial, now).build()
        revoked = (
            x509.CertificateRevocationListBuilder(
                root.subject, now, root.not_valid_after_utc, [], list(entries.values())
            )
            .add_extension(x509.CRLNumber(len(entries)), critical=False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False
            )
            .sign(key, hashes.SHA256())
        )
        self._write(self.list_file, [revoked])
        for folder in services:
            self.hand_out(folder)
        return services

    def hand_out(self, folder: Path) -> None:
        """Give a service's folder the list, if that folder's own list lacks a revocation."""
        if self._entries(self.folder).keys() - self._entries(folder).keys():
            self._write(folder / LIST_NAME, self._own_lists(self.folder))

    def _entries(self, folder: Path) -> dict[int, x509.RevokedCertificate]:
        return {entry.serial_number: entry for own in self._own_lists(folder) for entry in own}

    def _own_lists(self, folder: Path) -> list[x509.CertificateRevocationList]:
        subject = self.authority.certificate.subject
        return [each for each in read_lists(folder / LIST_NAME) if each.issuer == subject]

    def _write(self, path: Path, own: list[x509.CertificateRevocationList]) -> None:
        """The file may also hold another authority's list, during a change of authority."""
        lists = own + [each for each in read_lists(path) if each.issuer != own[0].issuer]
        data = b"".join(each.public_bytes(Encoding.PEM) for each in lists)
        write_atomically(path, data, mode=0o644, durable=True)

    def _found(self, pattern: str) -> Iterator[tuple[Path, x509.Certificate, Caller]]:
        for path in sorted(self.folder.rglob(pattern)):
            with suppress(InputError, DeniedError):
                certificate = self.load(path)
                yield path, certificate, holder(certificate)
