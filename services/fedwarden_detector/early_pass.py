"""Measuring a round's updates in a thread, while the next ones are received."""

import asyncio
from concurrent.futures import Executor, Future

from fedwarden.guards.local import LocalGuard
from fedwarden.review.arrivals import Arrivals
from fedwarden.verdicts import Ruling
from fedwarden_detector.review_stream import ReceivedRound


class EarlyPass:
    """Each update is read while the page cache still has it, and the ruling comes sooner."""

    def __init__(self, guard: LocalGuard, count: int, pool: Executor) -> None:
        self._guard, self._count, self._pool = guard, count, pool
        self._arrivals: Arrivals | None = None
        self._running: Future[None] | None = None
        self._measured = 0

    def offer(self, so_far: ReceivedRound) -> None:
        """It never waits. What comes while the thread is busy joins its next turn."""
        last = self._running
        if last is None or (last.done() and not last.exception() and self._arrivals):
            self._running = self._pool.submit(self._measure, so_far)

    async def wait(self) -> None:
        if self._running:
            await asyncio.wrap_future(self._running)

    def judge(self, received: ReceivedRound, request_id: str | None) -> Ruling:
        """After `wait`."""
        if self._arrivals:
            self._measure(received)
        base, buffers = received.base(), received.layout.buffers
        return self._guard.judge_arrived(
            base, received.updates(), request_id, buffers, self._arrivals
        )

    def _measure(self, so_far: ReceivedRound) -> None:
        if not self._arrivals:
            self._arrivals = self._guard.arrivals(so_far.base(), so_far.layout.buffers, self._count)
        if self._arrivals:
            self._arrivals.measure(so_far.updates(self._measured))
            self._measured = len(so_far.pending)
