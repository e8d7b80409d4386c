"""What workers sent and the aggregator could not store, so that its status can say so."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fedwarden.cluster.bucket import StorageError


class WriteFailures:
    """A worker repeats a call that failed. One that stops doing so is forgotten after `seconds`."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._seconds, self._clock = seconds, clock
        self._latest: dict[str, tuple[float, str]] = {}

    @contextmanager
    def watching(self, client_id: str) -> Iterator[None]:
        """Around the writes of one worker's call."""
        try:
            yield
        except StorageError as error:
            self._latest[client_id] = self._clock(), str(error)
            raise
        self._latest.pop(client_id, None)

    def problem(self) -> str:
        """The newest failure that is not yet made good, or nothing."""
        when, cause = max(self._latest.values(), default=(0, ""))
        return cause if self._clock() - when < self._seconds else ""

    def clear(self) -> None:
        self._latest.clear()
