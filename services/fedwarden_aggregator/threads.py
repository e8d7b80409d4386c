"""Blocking work, kept off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from fedwarden_serving.pools import run_in

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class ThreadPool:
    """A pool for one kind of work, so that a stall in one kind delays no other."""

    def __init__(self, name: str, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, name)

    async def run(
        self, work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        return await run_in(self._pool, lambda: work(*args, **kwargs))

    async def close(self, interrupt: Callable[[], None] = lambda: None) -> None:
        """Wait for the work under way, calling `interrupt` until it has ended."""
        ended = asyncio.create_task(asyncio.to_thread(self._pool.shutdown, cancel_futures=True))
        while not ended.done():
            interrupt()
            await asyncio.wait([ended], timeout=0.2)
