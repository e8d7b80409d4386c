"""Writes that either reach the disk whole or leave nothing behind."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedwarden.errors import UnavailableError

PARTIAL = ".partial"
"""The suffix of a file that is still being written. Start-up removes those that a crash left."""


class DiskError(UnavailableError):
    """A write failed. Nothing that was stored before is harmed."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failed write, such as on a full disk, as an error that may be retried."""
    try:
        yield
    except OSError as error:
        raise DiskError(f"Cannot write {path}: {error.strerror or error}.") from error


def replace_durably(path: Path, content: bytes) -> None:
    """Give `path` this content. After a crash it holds the old or the new, never a mixture."""
    partial = path.with_name(path.name + PARTIAL)
    with writing(path):
        try:
            partial.write_bytes(content)
            sync(partial)
            partial.replace(path)
            sync(path.parent)
        finally:
            partial.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
