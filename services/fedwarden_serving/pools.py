"""Awaiting work that runs in a thread, whatever it raises."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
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
