"""The aggregator's events that wait for the webhook, and the kinds that it has already posted."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import structlog

from fedwarden.errors import FormatError, check_format
from fedwarden.files import write_atomically
from fedwarden_serving.events import Event

FORMAT_VERSION = 1
_log = structlog.get_logger()


class FileOutbox:
    """An `Outbox` in memory, with a copy on disk. It works on without it if the disk is full."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self.finished_rounds = 0
        self.posted: frozenset[str] = frozenset()
        """The kinds of event that were posted since that many rounds had finished."""
        self._bodies: list[bytes] = []
        try:
            stored = json.loads(path.read_bytes())
            check_format(stored["version"], FORMAT_VERSION, str(path))
            self._bodies = [body.encode() for body in stored["outgoing"]]
            self.finished_rounds = int(stored["finished_rounds"])
            self.posted = frozenset(stored["told"])
        except FileNotFoundError:
            pass
        except FormatError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            _log.error("webhook_dropped", cause=f"{path} cannot be read: {error!r}")

    def post(self, event: Event) -> None:
        with self._lock:
            self._bodies.append(event.encode())
            self.posted |= {event.kind}
            self._save()

    def start_round(self, finished_rounds: int) -> None:
        """Forget which kinds were posted. After a round without events, nothing is written."""
        with self._lock:
            posted, self.finished_rounds, self.posted = self.posted, finished_rounds, frozenset()
            if posted:
                self._save()

    def backlog(self) -> int:
        return len(self._bodies)

    @contextmanager
    def outgoing(self, limit: int, seconds: float) -> Iterator[list[bytes]]:
        yield self._bodies[:limit]

    def dismiss(self, body: bytes) -> None:
        with self._lock:
            self._bodies.remove(body)
            self._save()

    def _save(self) -> None:
        stored = {
            "version": FORMAT_VERSION,
            "finished_rounds": self.finished_rounds,
            "told": sorted(self.posted),
            "outgoing": [body.decode() for body in self._bodies],
        }
        try:
            write_atomically(self._path, json.dumps(stored).encode(), durable=True)
        except OSError as error:
            _log.warning("webhook_not_saved", cause=str(error))
