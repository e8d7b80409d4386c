"""Who is calling. A certificate says so in URI subject alternative names:

    urn:fedwarden:ROLE:ID           exactly one
    urn:fedwarden:federation:NAME   one for each permitted federation; a bare * permits all

Ids and names are percent-encoded UTF-8.
"""

import functools
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import quote, unquote

from cryptography import x509

from fedwarden.config.site_certificates import from_site_authority
from fedwarden.errors import DeniedError

_PREFIX = "urn:fedwarden:"
_EVERY_FEDERATION = f"{_PREFIX}federation:*"


class Role(StrEnum):
    """What a certificate's holder is."""

    WORKER = "worker"
    """A site that trains. It calls the aggregator, under its own id."""
    STACK = "stack"
    """Another framework's server. It calls the detector, and names its clients."""
    SERVICE = "service"
    """One of fedwarden's own services."""
    ADMIN = "admin"
    """An operator."""


class Guest(StrEnum):
    """A holder that has no role yet, and so may make only the calls that name it."""

    INVITEE = "invitee"
    """Whoever has an invitation. Its id is the invitation's."""


class Serial(NamedTuple):
    """What names a certificate."""

    issuer: str
    number: int


def serial_of(certificate: x509.Certificate) -> Serial:
    return Serial(certificate.issuer.rfc4514_string(), certificate.serial_number)


@dataclass(frozen=True)
class Caller:
    """The other end of a call. Without TLS it is the default, which may do anything."""

    name: str | None = None
    role: Role | Guest | None = None
    federations: frozenset[str] | None = None
    """None permits every federation."""
    serial: Serial | None = field(default=None, compare=False)

    def require_role(self, roles: Collection[Role | Guest], call: str) -> None:
        if self.role is not None and self.role not in roles:
            raise DeniedError(
                f"{self.name!r} has the role {self.role}, and {call} needs {' or '.join(roles)}."
            )

    def require_federation(self, federation: str) -> None:
        if self.federations is not None and federation not in self.federations:
            raise DeniedError(
                f"The certificate of {self.name!r} does not permit the federation {federation!r}."
            )

    def own_id(self, claimed: str) -> str:
        """The certificate's id. What a message claims counts only where there is no TLS."""
        if self.name is None:
            return claimed
        if claimed not in ("", self.name):
            raise DeniedError(f"The certificate names {self.name!r}, not {claimed!r:.200}.")
        return self.name


def identity_uris(name: str, role: Role | Guest, federations: Collection[str] | None) -> list[str]:
    """The URIs that a certificate needs to make its holder this caller."""
    own = f"{_PREFIX}{role}:{quote(name, safe='')}"
    if federations is None:
        return [own, _EVERY_FEDERATION]
    return [own, *(f"{_PREFIX}federation:{quote(each, safe='')}" for each in federations)]


def identify(certificate: bytes, now: datetime) -> Caller:
    """The holder of a PEM certificate that TLS has verified."""
    caller, expiry = _read(certificate)
    # A connection can outlive the certificate that opened it.
    if now > expiry:
        raise DeniedError(
            f"The certificate of {caller.name!r} expired at {expiry:%Y-%m-%d %H:%M:%S} UTC."
        )
    return caller


def has_role(certificate: bytes) -> bool:
    """Whether a PEM certificate names one of the roles."""
    try:
        return isinstance(_read(certificate)[0].role, Role)
    except DeniedError:
        return False


def holder(certificate: x509.Certificate) -> Caller:
    """Whom a certificate names, whether or not it is valid."""
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        uris = names.get_values_for_type(x509.UniformResourceIdentifier)
        claims = [
            uri.removeprefix(_PREFIX).split(":", 1) for uri in uris if uri.startswith(_PREFIX)
        ]
        texts = [(kind, unquote(text, errors="strict")) for kind, text in claims]
        ((role, name),) = [(_role(kind), text) for kind, text in texts if kind != "federation"]
        if not name:
            raise ValueError("the id is empty")
    except (ValueError, x509.ExtensionNotFound) as error:
        raise DeniedError(
            f"The certificate needs exactly one URI name like {_PREFIX}ROLE:ID, "
            f"where ROLE is {', '.join(Role)}."
        ) from error
    if from_site_authority(certificate) and role not in (Role.WORKER, Guest.INVITEE):
        raise DeniedError(f"The sites' authority cannot grant the role {role}.")
    federations = frozenset(text for kind, text in texts if kind == "federation")
    permitted = None if _EVERY_FEDERATION in uris else federations
    return Caller(name, role, permitted, serial_of(certificate))


def _role(kind: str) -> Role | Guest:
    return Guest.INVITEE if kind == Guest.INVITEE else Role(kind)


@functools.lru_cache(maxsize=16_384)
def _read(pem: bytes) -> tuple[Caller, datetime]:
    try:
        certificate = x509.load_pem_x509_certificate(pem)
    except ValueError as error:
        raise DeniedError("The certificate cannot be read.") from error
    return holder(certificate), certificate.not_valid_after_utc
