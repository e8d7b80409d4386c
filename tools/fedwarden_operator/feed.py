"""What the dashboard knows. It answers at once, however the services behind it fare."""

import hashlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from fedwarden.errors import FedwardenError
from fedwarden.stores.records import Entry
from fedwarden.verdicts import Ruling
from fedwarden.wire.progress import Status
from fedwarden_operator.chronicle import Chronicle
from fedwarden_operator.overview import Overview
from fedwarden_operator.view import Plain, present_view, progress_view, round_view
from fedwarden_operator.wording import moment

Read: TypeAlias = Callable[[int, int], Overview]
"""From a number of rounds and a revision to an overview, as `Overview.read` takes them."""
History: TypeAlias = Callable[[int, int], Iterable[Entry]]
"""The entries above one revision, and up to another."""

_WAIT_SECONDS = 1.5
_STALE_SECONDS = 10.0
_log = logging.getLogger("fedwarden.dashboard")


class _Followed:
    """One store's history, as far as it has been read."""

    def __init__(self) -> None:
        self.chronicle, self.revision = Chronicle(), 0
        self.rounds: list[Plain] = []
        self.marks: dict[int, str] = {}
        self.progress: tuple[float, Status] | None = None

    def follow(self, history: History, end: int, first: int) -> bool:
        """Read up to a revision, and keep the rounds from `first`. False for another history."""
        entries = iter(history(max(0, self.revision - 1), end))
        if self.revision:
            known = next(entries, None)
            if known is None or _mark(known) != self.marks[self.revision]:
                return False
        for entry in entries:
            self.chronicle.add(entry)
            self.revision, self.marks[entry.revision] = entry.revision, _mark(entry)
            if isinstance(entry.event, Ruling) and entry.event.round >= first:
                self.rounds.append(round_view(entry, entry.event))
        self.rounds = [each for each in self.rounds if each["number"] >= first]
        return True


@dataclass(frozen=True)
class _Reading:
    time: float
    view: Plain
    rounds: tuple[Plain, ...]
    marks: dict[int, str]


class Feed:
    """One read at a time serves every tab, and nothing is read while no tab asks."""

    def __init__(
        self, read: Read, history: History | None, rounds: int, classes: Sequence[str]
    ) -> None:
        self._read, self._history = read, history or self._history_by_overview
        self._rounds, self._classes = rounds, list(classes)
        self._followed, self._lock = _Followed(), threading.Lock()
        self._reader: threading.Thread | None = None
        self._reading: _Reading | None = None
        self._failure = ""

    def changes(self, after: int, mark: str | None) -> Plain:
        """For a page whose last entry has that revision and mark."""
        with self._lock:
            if self._reader is None or not self._reader.is_alive():
                self._reader = threading.Thread(target=self._refresh, daemon=True)
                self._reader.start()
        self._reader.join(_WAIT_SECONDS)
        reading, failure = self._reading, self._failure
        if reading is None:
            return {"failure": failure, "view": None}
        if not failure and time.time() - reading.time > _STALE_SECONDS:
            failure = "The services are slow to answer."
        follows = mark is None or reading.marks.get(after) == mark
        rounds = [each for each in reading.rounds if each["revision"] > after * follows]
        return {
            "failure": failure,
            "readAt": moment(reading.time),
            "follows": follows,
            "view": reading.view | {"rounds": rounds},
        }

    def _refresh(self) -> None:
        try:
            self._reading, self._failure = self._take_reading(), ""
        except FedwardenError as error:
            self._failure = str(error)
        except Exception:  # Or the page would pass for live.
            _log.exception("The dashboard could not read the federation.")
            self._failure = "The dashboard met an error, which is in its log."

    def _take_reading(self) -> _Reading:
        overview = self._read(self._rounds, sys.maxsize)
        record, now = overview.snapshot.federation, time.time()
        first = record.rounds + 1 - self._rounds
        while not self._followed.follow(self._history, record.revision, first):
            self._followed = _Followed()
        followed = self._followed
        first = followed.rounds[0]["number"] if followed.rounds else 1
        view = present_view(overview, followed.chronicle, first)
        view |= {"revision": followed.revision, "mark": followed.marks.get(followed.revision, "")}
        if overview.progress:
            followed.progress = now, overview.progress
        elif followed.progress:
            then, progress = followed.progress
            view |= progress_view(progress)
            view["problems"].append(f"The aggregator's figures are as of {moment(then)}.")
        view["classes"] = self._classes
        return _Reading(time.time(), view, tuple(followed.rounds), followed.marks)

    def _history_by_overview(self, after: int, end: int) -> Iterable[Entry]:
        entries = self._read(sys.maxsize, after).entries
        return (entry for entry in entries if after < entry.revision <= end)


def _mark(entry: Entry) -> str:
    """Tells an entry from that of the same revision in another store."""
    event = entry.event.request_id if isinstance(entry.event, Ruling) else entry.event
    return hashlib.sha256(repr((entry.revision, entry.time, event)).encode()).hexdigest()[:16]
