"""Certificates from an authority that is not ours: a root, an intermediate, and its own styles."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from fedwarden import TLS


def _certify(subject, key, issuer, issuer_key, extension, lifetime=timedelta(2)):
    now = datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(subject)
    builder = x509.CertificateBuilder(
        issuer.subject if issuer else name,
        name,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(hours=1),
        now + lifetime,
    )
    if extension is not None:
        critical = not subject or isinstance(extension, x509.BasicConstraints)
        builder = builder.add_extension(extension, critical)
    return builder.sign(issuer_key, hashes.SHA256())


class Company:
    """By default it issues as cert-manager does: RSA in PKCS #1, no subject, the chain appended."""

    def __init__(self, folder):
        self._folder, self._count = folder, 0
        root_key, self._key = (ec.generate_private_key(ec.SECP384R1()) for _ in range(2))
        is_ca = x509.BasicConstraints(True, None)
        self.root = _certify("CN=Root,O=Example", root_key, None, root_key, is_ca)
        self._issuer = _certify("CN=Issuing,O=Example", self._key, self.root, root_key, is_ca)
        self._leaf_key = rsa.generate_private_key(65537, 2048)

    def issue(self, *uris, host=None, subject="", save=bytes, lifetime=timedelta(1)):
        """`save` turns each file's bytes into what lies on disk."""
        names = [
            *map(x509.UniformResourceIdentifier, uris),
            *[x509.DNSName(host or "")] * bool(host),
        ]
        extension = x509.SubjectAlternativeName(names) if names else None
        leaf = _certify(subject, self._leaf_key, self._issuer, self._key, extension, lifetime)
        key_format = PrivateFormat.TraditionalOpenSSL
        files = {
            "ca.crt": self.root.public_bytes(Encoding.PEM),
            "tls.crt": leaf.public_bytes(Encoding.PEM) + self._issuer.public_bytes(Encoding.PEM),
            "tls.key": self._leaf_key.private_bytes(Encoding.PEM, key_format, NoEncryption()),
        }
        self._count += 1
        (folder := self._folder / str(self._count)).mkdir(parents=True)
        for name, data in files.items():
            (folder / name).write_bytes(save(data))
        return TLS(*(folder / name for name in files))
