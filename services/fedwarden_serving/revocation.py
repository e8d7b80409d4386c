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


def revoked_in(path: Path) -> frozenset[Serial]:
    return frozenset(
        Serial(each.issuer.rfc4514_string(), entry.serial_number)
        for each in read_lists(path)
        for entry in each
    )


class _ListFile:
    """One file's revocations, as last read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version = self._stat()
        self.revoked = revoked_in(path)

    def refresh(self) -> bool:
        """Take a new version, if there is one. One that is gone or damaged readmits nobody."""
        if (version := self._stat()) == self._version:
            return False
        self._version = version
        try:
            if version is None:
                raise InputError(f"The revocation list {self._path} is gone.")
            self.revoked = revoked_in(self._path)
        except InputError as error:
            _log.error("revocation_list_kept", cause=str(error))
            return False
        _log.info("revocation_list_read", file=str(self._path), revoked=len(self.revoked))
        return True

    def _stat(self) -> tuple[int, int, int] | None:
        try:
            found = self._path.stat()
        except OSError:
            return None
        return found.st_ino, found.st_size, found.st_ctime_ns


class Revocations:
    """The certificates that one server refuses. It belongs to one event loop."""

    def __init__(self, server: str, settings: ServerSettings, *more_lists: Path) -> None:
        self._server, path = server, settings.revocation_list
        if path and not settings.tls:
            raise InputError(
                f"{server}.revocation_list needs [{server}.tls]: it has no effect alone."
            )
        if path and not path.exists():
            raise InputError(f"There is no file {path}, which {server}.revocation_list names.")
        paths = [path or settings.tls.ca.with_name(LIST_NAME), *more_lists] if settings.tls else []
        self._files = list(map(_ListFile, paths))
        self._open: dict[asyncio.Timeout, Serial] = {}

    def __contains__(self, serial: Serial | None) -> bool:
        return any(serial in file.revoked for file in self._files)

    def check(self, certificate: bytes | None) -> None:
        """Raise `DeniedError` if the PEM certificate is revoked."""
        if certificate and (serial := _serial(certificate)) in self:
            raise refusal(serial)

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
                raise refusal(self._open[end]) from None
            raise
        finally:
            del self._open[end]

    async def follow(self) -> None:
        """Take each new version of the files, and end the calls that it revokes."""
        while self._files:
            REVOKED.labels(self._server).set(sum(len(file.revoked) for file in self._files))
            await asyncio.sleep(_POLL_SECONDS)
            if [file for file in self._files if file.refresh()]:
                for end, serial in self._open.items():
                    if serial in self and end.when() is None:
                        end.reschedule(0)


def refusal(serial: Serial) -> DeniedError:
    return DeniedError(
        f"This certificate (serial number {serial.number:x}) is revoked: ask for a new one."
    )


@functools.lru_cache(maxsize=16_384)
def _serial(pem: bytes) -> Serial:
    return serial_of(x509.load_pem_x509_certificate(pem))
