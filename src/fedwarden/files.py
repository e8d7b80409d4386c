"""Files that are replaced at once: a reader sees the old content or the new, never a mixture."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL = ".partial"
"""The suffix of a temporary file. Only a process that is killed leaves one behind."""


def expanded(path: str | os.PathLike[str]) -> Path:
    """The path with `~` as the home folder. A name such as `~data.npz` stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111, since pathlib's raises on such a name.


def write_atomically(
    path: Path,
    content: bytes,
    *,
    mode: int | None = None,
    parents: bool = False,
    durable: bool = False,
) -> None:
    """Give `path` this content, or raise an `OSError` that names it.

    Args:
        mode: The file's permissions, whatever the umask. It never has wider ones.
        parents: Make the folder if it is missing.
        durable: Return only when the file would survive a loss of power.
    """
    try:
        if parents:
            path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_beside(path, private=mode is not None) as temporary:
            temporary.write_bytes(content)
            if mode is not None:
                temporary.chmod(mode)
            if durable:
                sync(temporary)
            temporary.replace(path)
        if durable:
            sync(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def temporary_beside(path: Path, *, private: bool = False) -> Iterator[Path]:
    """A new, empty file beside `path`, which is removed unless it has been renamed.

    Args:
        private: Only its owner may open it.
    """
    temporary = path.parent / f".{uuid.uuid4().hex}{PARTIAL}"
    temporary.touch(0o600 if private else 0o666, exist_ok=False)
    try:
        yield temporary
    finally:
        with suppress(OSError):  # The failure that came first is the one to report.
            temporary.unlink()


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
