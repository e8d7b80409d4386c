"""The aggregator's files, where a write that fails is an error that may be retried."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedwarden.cluster.bucket import Bucket
from fedwarden.errors import UnavailableError
from fedwarden.files import sync, write_atomically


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
    with writing(path):
        write_atomically(path, content, durable=True)


@dataclass(frozen=True)
class Folder:
    """Files on the disk, with the methods of a `Bucket`. What is written or moved is durable."""

    root: Path

    def where(self, key: str = "") -> str:
        return str(self.root / key)

    def names(self, folder: str) -> list[str]:
        return [path.name for path in (self.root / folder).glob("*")]

    def exists(self, key: str) -> bool:
        return (self.root / key).exists()

    def read(self, key: str, most: int | None = None) -> bytes:
        with (self.root / key).open("rb") as file:
            return file.read(most)

    def write(self, key: str, content: bytes) -> None:
        replace_durably(self._prepared(key), content)

    def move(self, key: str, target: str) -> None:
        with writing(path := self._prepared(target)):
            (self.root / key).rename(path)
            sync((self.root / key).parent)

    def remove(self, keys: Sequence[str]) -> None:
        for key in keys:
            with writing(path := self.root / key):
                path.unlink(missing_ok=True)

    def _prepared(self, key: str) -> Path:
        path = self.root / key
        with writing(path.parent):
            if not path.parent.exists():
                path.parent.mkdir()
                sync(self.root)
        return path


Place = Folder | Bucket
"""Where checkpoints are kept."""
