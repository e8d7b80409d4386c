"""Telling the operator that the rounds hold, stall, go on or have ended."""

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
_LOOK_SECONDS = 0.5


class Lookout:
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
        self._moved = self._sound = clock()

    def see(self, status: Status) -> None:
        now, finished, outbox = self._clock(), status.finished_rounds, self._outbox
        troubled = bool(outbox.told & {Kind.HELD, Kind.STALLED})
        if finished != outbox.finished_rounds:
            self._moved = self._sound = now
            if troubled and finished > outbox.finished_rounds:
                message = f"The rounds go on: round {finished} has finished."
                self._post(Kind.RESUMED, status, message, round=finished)
            outbox.move_on(finished)
            troubled = False
        if not status.problem:
            self._sound = now
        if status.phase is Phase.FINISHED:
            last = status.history[-1].figures("detector") if status.history else {}
            message = f"Training has finished, after round {finished} of {status.total_rounds}."
            self._post(Kind.FINISHED, status, message, round=finished, metrics=last)
        elif status.problem:
            if now - self._sound >= self._hold_seconds:
                message = f"Round {finished + 1} is held up. {status.problem}"
                self._post(Kind.HELD, status, message, round=finished + 1)
        elif now - self._moved >= self._stall_seconds and not troubled:
            message = f"No round has finished in {now - self._moved:.0f} s. {status.waiting_for}"
            self._post(Kind.STALLED, status, message.strip(), round=finished + 1)

    def _post(self, kind: Kind, status: Status, message: str, **details: Any) -> None:
        if kind not in self._outbox.told:
            self._outbox.post(Event(kind, status.federation, message, details))


@asynccontextmanager
async def looking_out(
    settings: AggregatorSettings, coordinator: Coordinator, receiver: WebhookEndpoint
) -> AsyncIterator[None]:
    """It only reads the status, so that no round can wait for it."""
    outbox = FileOutbox(settings.state_dir / "webhook.json")
    lookout = Lookout(outbox, settings.deadline_seconds, receiver.settings.hold_seconds)
    leaving = asyncio.Event()

    async def look() -> None:
        last = False
        while not last:
            last = leaving.is_set()
            with suppress(FedwardenError):  # The rounds report a journal that cannot be read.
                status = await coordinator.status(coordinator.finished_rounds - 1)
                await asyncio.to_thread(lookout.see, status)
            with suppress(TimeoutError):
                await asyncio.wait_for(leaving.wait(), _LOOK_SECONDS)

    courier, looking = WebhookSender("aggregator", outbox, receiver), asyncio.create_task(look())
    try:
        yield
    finally:
        leaving.set()
        await looking
        await asyncio.to_thread(courier.close)
