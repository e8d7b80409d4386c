"""Awaiting work that runs in a thread, whatever it raises."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import TypeVar

_T = TypeVar("_T")


async def run_in(pool: Executor, work: Callable[[], _T]) -> _T:
    """An asyncio future would never end on a `StopIteration`, and `SystemExit` ends the loop."""

    def guarded() -> _T:
        try:
            return work()
        except (StopIteration, SystemExit) as error:
            raise RuntimeError(repr(error)) from error

    return await asyncio.wrap_future(pool.submit(guarded))


class BackgroundWriter:
    """Runs one write at a time in a thread, so that the event loop can receive the next chunk.

    A write that has finished by the next call is not awaited, which saves the loop a wake-up.
    """

    def __init__(self, pool: Executor) -> None:
        self._pool = pool
        self._last: Future[None] | None = None

    async def start(self, work: Callable[[], None]) -> None:
        await self.flush()
        self._last = self._pool.submit(work)

    async def flush(self) -> None:
        """Wait for the write under way, and raise what it raised."""
        last, self._last = self._last, None
        if last is not None and last.done():
            last.result()
        elif last is not None:
            await asyncio.wrap_future(last)
