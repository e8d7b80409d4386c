"""What a reader remembers of a store: the furthest position that it was given."""

import json
import os
import threading
from dataclasses import asdict
from pathlib import Path

from fedwarden.errors import FormatError, UnavailableError, check_format
from fedwarden.files import expanded, write_atomically
from fedwarden.stores import messages
from fedwarden.stores.lineage import Position
from fedwarden.v1 import lineage_pb2

FORMAT_VERSION = 1


class Bookmark:
    """One federation's position, in memory or also in a file. Safe to share between threads."""

    def __init__(self, file: str | os.PathLike[str] | None = None) -> None:
        self._file = None if file is None else expanded(file).absolute()
        self._lock = threading.Lock()
        self.position = _read(self._file) if self._file and self._file.exists() else Position()
        self.losses = 0
        """How often the identity has changed under this reader, as when a loss is accepted."""

    def advance(self, seen: Position, found: Position) -> None:
        """Move to `found`, which covered `seen`, unless another thread has come further."""
        with self._lock:
            if found != self.position and (self.position == seen or found.follows(self.position)):
                if self._file:
                    _write(self._file, found)
                self.losses += self.position.identity not in ("", found.identity)
                self.position = found


def _read(file: Path) -> Position:
    try:
        stored = json.loads(file.read_bytes())
        check_format(stored["version"], FORMAT_VERSION, f"The bookmark {file}")
        return messages.POSITION.decode(lineage_pb2.Position(**stored["position"]))
    except (KeyError, TypeError, ValueError) as error:
        raise FormatError(
            f"The bookmark {file} is damaged. Delete it, and the store is taken as it is."
        ) from error


def _write(file: Path, position: Position) -> None:
    content = json.dumps({"version": FORMAT_VERSION, "position": asdict(position)})
    try:
        write_atomically(file, f"{content}\n".encode(), parents=True, durable=True)
    except OSError as error:
        raise UnavailableError(f"Cannot write {file}: {error.strerror}.") from error
