"""Measuring a round's updates in a thread, while the next ones are received."""

import asyncio
from collections import deque
from concurrent.futures import Executor

from fedwarden.guards.local import LocalGuard
from fedwarden.review.arrivals import Arrivals
from fedwarden.verdicts import Ruling
from fedwarden_detector.review_stream import ReceivedRound
from fedwarden_serving.pools import run_in


class EarlyPass:
    """Each update is read while the page cache still has it, and the ruling comes sooner.

    The batches are those that were offered, so that no rounding depends on the network's timing.
    """

    def __init__(self, guard: LocalGuard, count: int, pool: Executor) -> None:
        self._guard, self._count, self._pool = guard, count, pool
        self._waiting: deque[ReceivedRound] = deque()
        self._running: asyncio.Task[None] | None = None
        self._arrivals: Arrivals | None = None

    def offer(self, so_far: ReceivedRound) -> None:
        if self._guard.measures_arrivals:
            self._waiting.append(so_far)
            if (last := self._running) is None or (last.done() and not last.exception()):
                self._running = asyncio.create_task(run_in(self._pool, self._catch_up))

    async def wait(self) -> None:
        if self._running:
            await self._running

    def judge(self, received: ReceivedRound, request_id: str | None) -> Ruling:
        """After `wait`."""
        base, updates, buffers = received.base(), received.updates(), received.layout.buffers
        self._catch_up()
        if not (arrivals := self._arrivals):
            return self._guard.judge(base, updates, request_id=request_id, buffers=buffers)
        arrivals.measure(updates[arrivals.given :])
        return self._guard.judge_arrived(arrivals, updates, request_id)

    def close(self) -> None:
        """Let go of the spool's file, which work that is still queued would otherwise keep."""
        if self._running:
            self._running.cancel()
        self._waiting.clear()
        self._running = self._arrivals = None

    def _catch_up(self) -> None:
        arrivals = self._arrivals
        while self._waiting:
            so_far = self._waiting.popleft()
            self._arrivals = arrivals = arrivals or self._guard.arrivals(
                so_far.base(), so_far.layout.buffers, self._count
            )
            arrivals.measure(so_far.updates(arrivals.given))
