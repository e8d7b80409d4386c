"""A limit on concurrent uploads, so that their buffers do not grow with the number of workers.

An upload that keeps the aggregator waiting has drained its buffers. It releases its slot and
continues without one, so a slow or stalled worker delays the next in line by a moment at most.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

_IDLE_SECONDS = 0.25


class UploadSlot:
    """One upload's share of the limit."""

    def __init__(self, free: asyncio.Semaphore) -> None:
        self._free, self._held = free, True

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Wrap each wait for the worker, and none for the disk."""
        timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.release)
        try:
            yield
        finally:
            timer.cancel()

    def release(self) -> None:
        if self._held:
            self._held = False
            self._free.release()


class UploadLimiter:
    """First come, first served."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)

    @asynccontextmanager
    async def acquire(self) -> AsyncIterator[UploadSlot]:
        await self._free.acquire()
        slot = UploadSlot(self._free)
        try:
            yield slot
        finally:
            slot.release()
