"""Webhook events for rounds that are held, stalled, resumed or finished."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from fedwarden.errors import FedwardenError
from fedwarden.wire.progress import Phase, Status
from fedwarden_aggregator.coordinator import Coordinator
from fedwarden_aggregator.outbox import FileOutbox
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_serving.events import Event, Kind
from fedwarden_serving.webhook import WebhookSender
from fedwarden_serving.webhook_endpoint import WebhookEndpoint

_STALL_DEADLINES = 3
"""As in the alert FedwardenRoundStalled."""
_POLL_SECONDS = 0.5


class StallMonitor:
    """Posts each kind of event at most once for a round, however often the process restarts."""

    def __init__(
        self,
        outbox: FileOutbox,
        deadline_seconds: float,
        hold_seconds: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._outbox, self._clock, self._hold_seconds = outbox, clock, hold_seconds
        self._stall_seconds = _STALL_DEADLINES * deadline_seconds + hold_seconds
        self._last_progress = self._last_healthy = clock()

    def observe(self, status: Status) -> None:
        now, finished, outbox = self._clock(), status.finished_rounds, self._outbox
        alerted = bool(outbox.posted & {Kind.HELD, Kind.STALLED})
        if finished != outbox.finished_rounds:
            self._last_progress = self._last_healthy = now
            if alerted and finished > outbox.finished_rounds:
                message = f"The rounds go on: round {finished} has finished."
                self._post(Kind.RESUMED, status, message, round=finished)
            outbox.start_round(finished)
            alerted = False
        if not status.problem:
            self._last_healthy = now
        if status.phase is Phase.FINISHED:
            last = status.history[-1].figures("detector") if status.history else {}
            message = f"Training has finished, after round {finished} of {status.total_rounds}."
            self._post(Kind.FINISHED, status, message, round=finished, metrics=last)
        elif status.problem:
            if now - self._last_healthy >= self._hold_seconds:
                message = f"Round {finished + 1} is held up. {status.problem}"
                self._post(Kind.HELD, status, message, round=finished + 1)
        elif now - self._last_progress >= self._stall_seconds and not alerted:
            message = (
                f"No round has finished in {now - self._last_progress:.0f} s. {status.waiting_for}"
            )
            self._post(Kind.STALLED, status, message.strip(), round=finished + 1)

    def _post(self, kind: Kind, status: Status, message: str, **details: Any) -> None:
        if kind not in self._outbox.posted:
            self._outbox.post(Event(kind, status.federation, message, details))


@asynccontextmanager
async def monitor_stalls(
    settings: AggregatorSettings, coordinator: Coordinator, receiver: WebhookEndpoint
) -> AsyncIterator[None]:
    """It only reads the status, so that no round can wait for it."""
    outbox = FileOutbox(settings.state_dir / "webhook.json")
    monitor = StallMonitor(outbox, settings.deadline_seconds, receiver.settings.hold_seconds)
    stopping = asyncio.Event()

    async def poll() -> None:
        last = False
        while not last:
            last = stopping.is_set()
            with suppress(FedwardenError):  # The rounds report a journal that cannot be read.
                status = await coordinator.status(coordinator.finished_rounds - 1)
                await asyncio.to_thread(monitor.observe, status)
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _POLL_SECONDS)

    sender, polling = WebhookSender("aggregator", outbox, receiver), asyncio.create_task(poll())
    try:
        yield
    finally:
        stopping.set()
        await polling
        await asyncio.to_thread(sender.close)
