"""A folder on the disk with the methods of a `Bucket`, so that stores work on either."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedwarden.cluster.bucket import Bucket, StorageError
from fedwarden.files import sync, write_atomically


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failed write, such as on a full disk, as an error that may be retried."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from error


@dataclass(frozen=True)
class Folder:
    """What is written or moved survives a loss of power when the call returns."""

    root: Path

    def where(self, key: str = "") -> str:
        return str(self.root / key)

    def names(self, folder: str) -> list[str]:
        return [path.name for path in (self.root / folder).glob("*")]

    def size(self, key: str) -> int:
        return (self.root / key).stat().st_size

    def exists(self, key: str) -> bool:
        return (self.root / key).exists()

    def read(self, key: str, most: int | None = None) -> bytes:
        with (self.root / key).open("rb") as file:
            return file.read(most)

    def ranges(self, key: str, ranges: Sequence[tuple[int, int]]) -> list[memoryview]:
        found = []
        with (self.root / key).open("rb") as file:
            for start, stop in ranges:
                file.seek(start)
                found.append(memoryview(file.read(stop - start)))
        return found

    def write(self, key: str, content: bytes | Path) -> None:
        """A `Path` names a file on the same file system, which is moved."""
        with writing(path := self._prepared(key)):
            if isinstance(content, Path):
                sync(content)
                content.replace(path)
                sync(path.parent)
            else:
                write_atomically(path, content, durable=True)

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
                path.parent.mkdir(parents=True)
                for above in Path(key).parent.parents:
                    sync(self.root / above)
        return path


Storage = Folder | Bucket
