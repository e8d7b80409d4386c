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


class Behind:
    """Runs one piece of work at a time in a thread, while the loop goes on to the next.

    Work that has ended by then costs the loop no wake-up.
    """

    def __init__(self, pool: Executor) -> None:
        self._pool = pool
        self._last: Future[None] | None = None

    async def start(self, work: Callable[[], None]) -> None:
        await self.settle()
        self._last = self._pool.submit(work)

    async def settle(self) -> None:
        """Wait for the work under way, and raise what it raised."""
        last, self._last = self._last, None
        if last is not None and last.done():
            last.result()
        elif last is not None:
            await asyncio.wrap_future(last)
