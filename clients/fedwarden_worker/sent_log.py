"""A site's record of all that it sends: one line of JSON each, written before the sending."""

import json
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedwarden.errors import FormatError, InputError, check_format
from fedwarden.files import sync

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Sent:
    """One message that the site set out to send. It may not have arrived."""

    time: str
    """In UTC, as ISO 8601."""
    kind: str
    facts: dict[str, Any]


class SentLog:
    """The file only grows. Several threads and processes may add to it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def record(self, kind: str, /, **facts: Any) -> None:
        """Return once the entry is on the disk. If this raises, send nothing."""
        time = datetime.now(UTC).isoformat(timespec="seconds")
        line = json.dumps({"version": FORMAT_VERSION, "time": time, "kind": kind, "facts": facts})
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                is_new = not file.tell()
                # The line break comes first, so that an entry never continues one that was cut off.
                file.write(f"\n{line}".encode())
                file.flush()
                os.fsync(file.fileno())
            if is_new:
                sync(self.path.parent)
        except OSError as error:
            raise InputError(
                f"Cannot write {self.path}: {error.strerror}. A site sends nothing that it cannot "
                "record, so give it a `state_dir` to which it can write."
            ) from error

    def read(self) -> tuple[list[Sent], list[int]]:
        """The entries, oldest first, and the numbers of the lines that cannot be read.

        A crash or a full disk can cut a line off. Its message was then never sent.
        """
        try:
            lines = self.path.read_bytes().splitlines()
        except OSError as error:
            raise FormatError(f"Cannot read {self.path}: {error.strerror}.") from error
        entries, unreadable = [], []
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    found = json.loads(line)
                    check_format(found["version"], FORMAT_VERSION, f"Line {number} of {self.path}")
                    entries.append(Sent(str(found["time"]), str(found["kind"]), {**found["facts"]}))
            except (ValueError, KeyError, TypeError):
                unreadable.append(number)
        return entries, unreadable
