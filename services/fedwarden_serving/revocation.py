"""Revocation lists (RFC 5280), and a running server that follows one.

The file lies on the server's own disk, like the roots that it trusts, so its signature and dates
are not checked: a list that has run out must not let a stolen certificate back in.
"""

import asyncio
import functools
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import structlog
from cryptography import x509

from fedwarden.errors import DeniedError, InputError
from fedwarden_serving.identity import Serial, serial_of
from fedwarden_serving.metrics import REVOKED
from fedwarden_serving.settings import ServerSettings

LIST_NAME = "ca.crl"
_POLL_SECONDS = 0.25
_PEM_LIST = re.compile(rb"-----BEGIN X509 CRL-----.*?(?:-----END X509 CRL-----|\Z)", re.DOTALL)
_log = structlog.get_logger()


def read_lists(path: Path) -> list[x509.CertificateRevocationList]:
    """The lists in a file: any number as PEM, or one as DER. A missing file has none."""
    try:
        data = path.read_bytes()
        blocks = _PEM_LIST.findall(data)
        return list(map(x509.load_pem_x509_crl, blocks)) or [x509.load_der_x509_crl(data)]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"Cannot read the revocation list {path}: {error.strerror}.") from error
    except (ValueError, x509.InvalidVersion) as error:
        raise InputError(
            f"{path} is not a revocation list, or is damaged: put a sound copy in its place."
        ) from error


class Revocations:
    """The certificates that one server refuses. It belongs to one event loop."""

    def __init__(self, server: str, settings: ServerSettings) -> None:
        self._server, self._path = server, settings.revocation_list
        if self._path and not settings.tls:
            raise InputError(
                f"{server}.revocation_list needs [{server}.tls]: it has no effect alone."
            )
        if self._path and not self._path.exists():
            raise InputError(
                f"There is no file {self._path}, which {server}.revocation_list names."
            )
        if settings.tls and not self._path:
            self._path = settings.tls.ca.with_name(LIST_NAME)
        self._version = self._file()
        self._revoked = self._read()
        self._open: dict[asyncio.Timeout, Serial] = {}

    def __contains__(self, serial: Serial | None) -> bool:
        return serial in self._revoked

    def check(self, certificate: bytes | None) -> None:
        """Raise `DeniedError` if the PEM certificate is revoked."""
        if certificate and (serial := _serial(certificate)) in self._revoked:
            raise _refusal(serial)

    @asynccontextmanager
    async def watching(self, certificate: bytes) -> AsyncIterator[None]:
        """Around a call, which ends with `DeniedError` as soon as its certificate is revoked."""
        self.check(certificate)
        end = asyncio.timeout(None)
        self._open[end] = _serial(certificate)
        try:
            async with end:
                yield
        except TimeoutError:
            if end.expired():
                raise _refusal(self._open[end]) from None
            raise
        finally:
            del self._open[end]

    async def follow(self) -> None:
        """Take each new version of the file. One that is gone or damaged readmits nobody."""
        while self._path:
            REVOKED.labels(self._server).set(len(self._revoked))
            await asyncio.sleep(_POLL_SECONDS)
            if (version := self._file()) == self._version:
                continue
            self._version = version
            try:
                if version is None:
                    raise InputError(f"The revocation list {self._path} is gone.")
                self._revoked = self._read()
            except InputError as error:
                _log.error("revocation_list_kept", cause=str(error))
                continue
            _log.info("revocation_list_read", file=str(self._path), revoked=len(self._revoked))
            for end, serial in self._open.items():
                if serial in self._revoked and end.when() is None:
                    end.reschedule(0)

    def _file(self) -> tuple[int, int, int] | None:
        try:
            found = self._path.stat() if self._path else None
        except OSError:
            return None
        return found and (found.st_ino, found.st_size, found.st_ctime_ns)

    def _read(self) -> frozenset[Serial]:
        return frozenset(
            Serial(each.issuer.rfc4514_string(), entry.serial_number)
            for each in (read_lists(self._path) if self._path else ())
            for entry in each
        )


def _refusal(serial: Serial) -> DeniedError:
    return DeniedError(
        f"This certificate (serial number {serial.number:x}) is revoked: ask for a new one."
    )


@functools.lru_cache(maxsize=16_384)
def _serial(pem: bytes) -> Serial:
    return serial_of(x509.load_pem_x509_certificate(pem))
