"""The dashboard's data. It answers promptly, even while the services are slow or down."""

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
from fedwarden_operator.formatting import utc_time
from fedwarden_operator.overview import Overview
from fedwarden_operator.timeline import Timeline
from fedwarden_operator.view import Json, current_view, progress_view, round_view

Read: TypeAlias = Callable[[int, int], Overview]
"""From a number of rounds and a revision to an overview, as `Overview.read` takes them."""
History: TypeAlias = Callable[[int, int], Iterable[Entry]]
"""The entries above one revision, and up to another."""

_WAIT_SECONDS = 1.5
_STALE_SECONDS = 10.0
_log = logging.getLogger("fedwarden.dashboard")


class _HistoryCache:
    """One store's history, as far as it has been read."""

    def __init__(self) -> None:
        self.timeline, self.revision = Timeline(), 0
        self.rounds: list[Json] = []
        self.marks: dict[int, str] = {}
        self.progress: tuple[float, Status] | None = None

    def extend(self, history: History, end: int, first: int) -> bool:
        """Read up to revision `end`, keeping rounds from `first`. False if the store is another."""
        entries = iter(history(max(0, self.revision - 1), end))
        if self.revision:
            known = next(entries, None)
            if known is None or _digest(known) != self.marks[self.revision]:
                return False
        for entry in entries:
            self.timeline.add(entry)
            self.revision, self.marks[entry.revision] = entry.revision, _digest(entry)
            if isinstance(entry.event, Ruling) and entry.event.round >= first:
                self.rounds.append(round_view(entry, entry.event))
        self.rounds = [each for each in self.rounds if each["number"] >= first]
        return True


@dataclass(frozen=True)
class _State:
    time: float
    view: Json
    rounds: tuple[Json, ...]
    marks: dict[int, str]


class Feed:
    """One read at a time serves every tab, and nothing is read while no tab asks."""

    def __init__(self, read: Read, history: History, rounds: int, classes: Sequence[str]) -> None:
        self._read, self._history = read, history
        self._rounds, self._classes = rounds, list(classes)
        self._cache, self._lock = _HistoryCache(), threading.Lock()
        self._reader: threading.Thread | None = None
        self._state: _State | None = None
        self._failure = ""

    def changes(self, after: int, mark: str | None) -> Json:
        """What is new for a page whose last entry has revision `after` and digest `mark`."""
        with self._lock:
            if self._reader is None or not self._reader.is_alive():
                self._reader = threading.Thread(target=self._refresh, daemon=True)
                self._reader.start()
        self._reader.join(_WAIT_SECONDS)
        state, failure = self._state, self._failure
        if state is None:
            return {"failure": failure, "view": None}
        if not failure and time.time() - state.time > _STALE_SECONDS:
            failure = "The services are slow to answer."
        follows = mark is None or state.marks.get(after) == mark
        rounds = [each for each in state.rounds if each["revision"] > after * follows]
        return {
            "failure": failure,
            "readAt": utc_time(state.time),
            "follows": follows,
            "view": state.view | {"rounds": rounds},
        }

    def _refresh(self) -> None:
        try:
            self._state, self._failure = self._read_state(), ""
        except FedwardenError as error:
            self._failure = str(error)
        except Exception:  # Otherwise the page would look up to date.
            _log.exception("The dashboard could not read the federation.")
            self._failure = "The dashboard met an error, which is in its log."

    def _read_state(self) -> _State:
        overview = self._read(self._rounds, sys.maxsize)
        record, now = overview.snapshot.federation, time.time()
        first = record.rounds + 1 - self._rounds
        while not self._cache.extend(self._history, record.revision, first):
            self._cache = _HistoryCache()
        cache = self._cache
        cache.timeline.numbering.restart = overview.restart
        first = cache.rounds[0]["number"] if cache.rounds else 1
        view = current_view(overview, cache.timeline, first, self._classes)
        view |= {"revision": cache.revision, "mark": cache.marks.get(cache.revision, "")}
        if overview.progress:
            cache.progress = now, overview.progress
        elif cache.progress:
            then, progress = cache.progress
            view |= progress_view(progress, self._classes)
            view["problems"].append(f"The aggregator's figures are as of {utc_time(then)}.")
        return _State(time.time(), view, tuple(cache.rounds), cache.marks)


def _digest(entry: Entry) -> str:
    """Tells an entry from that of the same revision in another store."""
    event = entry.event.request_id if isinstance(entry.event, Ruling) else entry.event
    return hashlib.sha256(repr((entry.revision, entry.time, event)).encode()).hexdigest()[:16]
