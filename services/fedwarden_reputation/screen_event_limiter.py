"""Bounding the events that a client causes by passing and failing the screen in turn.

A client joins as often as it likes, and its events would queue ahead of all others.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from fedwarden_serving.events import Event, Kind

EVENTS, WINDOW_SECONDS = 4, 3600.0


@dataclass
class _Window:
    end: float
    sent: int = 0
    out: bool = False
    """What the last event about the client said."""


class ScreenEventLimiter:
    """Lets `EVENTS` a window through for each client, and one more if that one is an exclusion."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._windows: dict[tuple[str, str], _Window] = {}

    def allows(self, event: Event) -> bool:
        with self._lock:
            window = self._windows.get((event.federation, event.details["client"]))
            if window is None or window.end <= self._clock():
                return True
            return window.sent < EVENTS + (event.kind is Kind.EXCLUDED)

    def ended(self, federation: str) -> dict[str, bool]:
        """The clients whose window is over, and whether their last event was an exclusion."""
        with self._lock:
            now = self._clock()
            return {
                client: window.out
                for (name, client), window in self._windows.items()
                if name == federation and window.end <= now
            }

    def forget(self, federation: str, client: str) -> None:
        with self._lock:
            self._windows.pop((federation, client), None)

    def record(self, event: Event) -> None:
        """Note any event that was stored."""
        key, now = (event.federation, event.details.get("client", "")), self._clock()
        with self._lock:
            if event.details.get("by") == "screen":
                if key not in self._windows or self._windows[key].end <= now:
                    self._windows[key] = _Window(now + WINDOW_SECONDS)
                self._windows[key].sent += 1
            if key in self._windows:
                self._windows[key].out = event.kind is Kind.EXCLUDED
