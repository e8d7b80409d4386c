"""Taking turns at uploads, so that their buffers do not grow with the number of workers.

An upload that keeps the aggregator waiting has drained its buffers. It gives its lane up and goes
on beside the lanes, so a slow or stalled worker delays the next in line by a moment at most.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

_PATIENCE_SECONDS = 0.25


class Lane:
    """One upload's turn."""

    def __init__(self, free: asyncio.Semaphore) -> None:
        self._free, self._held = free, True

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Wrap each wait for the worker, and none for the disk."""
        timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self.leave)
        try:
            yield
        finally:
            timer.cancel()

    def leave(self) -> None:
        if self._held:
            self._held = False
            self._free.release()


class Lanes:
    """First come, first served."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)

    @asynccontextmanager
    async def enter(self) -> AsyncIterator[Lane]:
        await self._free.acquire()
        lane = Lane(self._free)
        try:
            yield lane
        finally:
            lane.leave()
