"""What a site tells the detector alone, sealed by HPKE (RFC 9180) in its base mode."""

import json
import os
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fedwarden.errors import InputError, needs_extra
from fedwarden.files import sync, temporary_beside
from fedwarden.secure.shares import SEED_BYTES

with needs_extra("serving"):
    from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
    from cryptography.hazmat.primitives import hashes, hpke, serialization
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_PROTOCOL = "fedwarden secure aggregation 1"
_SECRET = struct.Struct(f"<{SEED_BYTES}sdd")


@dataclass(frozen=True)
class Secret:
    seed: bytes = field(repr=False)
    """Of the update's mask."""
    units: tuple[float, float]
    """What the integer 1 stands for, among the parameters and among the buffers."""


def context(federation: str, task_id: str, client_id: str) -> bytes:
    """A seal opens only in the round for which it was made, so it cannot enter a second sum."""
    return json.dumps([_PROTOCOL, federation, task_id, client_id]).encode()


def seal(secret: Secret, public_key: bytes, context: bytes) -> bytes:
    try:
        key = X25519PublicKey.from_public_bytes(public_key)
        return _SUITE.encrypt(_SECRET.pack(secret.seed, *secret.units), key, context)
    except ValueError as error:
        raise InputError(f"The detector's key is no X25519 public key: {error}") from error


@dataclass(frozen=True)
class SealingKey:
    """The detector's private key."""

    _key: X25519PrivateKey = field(default_factory=X25519PrivateKey.generate, repr=False)

    @classmethod
    def at(cls, path: Path) -> "SealingKey":
        """The key in a PEM file, which is first made if it is missing."""
        try:
            if not path.exists():
                cls()._save_unless_present(path)
            key = serialization.load_pem_private_key(path.read_bytes(), None)
        except OSError as error:
            raise InputError(f"Cannot use the sealing key {path}: {error.strerror}.") from error
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, X25519PrivateKey):
            raise InputError(
                f"The sealing key {path} is not an unencrypted X25519 private key in PEM. "
                "`fedwarden certs sealing-key` makes one."
            )
        return cls(key)

    @property
    def public(self) -> bytes:
        return self._key.public_key().public_bytes_raw()

    def unseal(self, sealed: bytes, context: bytes) -> Secret | None:
        """None if it is damaged, or was sealed to another key or for another context."""
        try:
            seed, *units = _SECRET.unpack(_SUITE.decrypt(sealed, self._key, context))
        except (InvalidTag, ValueError, struct.error):
            return None
        return Secret(seed, (units[0], units[1]))

    def derive(self, *purpose: str) -> bytes:
        """A seed that nobody else can predict, and that every replica and every retry finds."""
        info = json.dumps([_PROTOCOL, *purpose]).encode()
        return HKDF(hashes.SHA256(), SEED_BYTES, None, info).derive(self._key.private_bytes_raw())

    def _save_unless_present(self, path: Path) -> None:
        pem = self._key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_beside(path, private=True) as temporary, suppress(FileExistsError):
            temporary.write_bytes(pem)
            sync(temporary)
            os.link(temporary, path)  # Unlike a rename, it never replaces another replica's key.
        sync(path.parent)
