"""Sending an outbox's events from a thread of their own, each until the receiver has taken it."""

import random
import threading
import time
from contextlib import AbstractContextManager
from http import HTTPStatus
from http.client import HTTPException
from typing import Protocol

import structlog
from prometheus_client import Counter, Gauge

from fedwarden.errors import FedwardenError, UnavailableError
from fedwarden_serving.events import EventHeader
from fedwarden_serving.webhook_endpoint import WebhookEndpoint

_POLL_SECONDS, _MAX_PAUSE_SECONDS = 0.5, 60.0
_BATCH_EVENTS, _BATCH_SECONDS = 20, 10.0
_SHUTDOWN_SECONDS = 3.0
_BUSY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_ATTEMPTS = Counter("fedwarden_webhook_attempts", "Attempts to send an event.", ["outcome"])
_WAITING = Gauge("fedwarden_webhook_waiting", "Events not yet delivered.", ["outbox"])
_log = structlog.get_logger()


class Outbox(Protocol):
    """Bodies that wait to be sent, in a place that outlasts the process."""

    def backlog(self) -> int:
        """How many wait."""

    def outgoing(self, limit: int, seconds: float) -> AbstractContextManager[list[bytes]]:
        """The oldest. For up to `seconds` inside the block, other replicas are given none."""

    def dismiss(self, body: bytes) -> None:
        """Remove one."""


class WebhookSender:
    """Starts at once. A body leaves the outbox only after its answer, so it may be sent twice."""

    def __init__(self, name: str, outbox: Outbox, receiver: WebhookEndpoint) -> None:
        self._outbox, self._receiver, self._waiting = outbox, receiver, _WAITING.labels(name)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="webhook", daemon=True)
        for outcome in ("delivered", "failed", "dropped"):
            _ATTEMPTS.labels(outcome)
        self._thread.start()

    def close(self) -> None:
        """Try once more to send the waiting events. The rest is sent after the next start."""
        self._closed.set()
        self._thread.join(_SHUTDOWN_SECONDS)

    def _run(self) -> None:
        pause, last, logged = _POLL_SECONDS, False, ""
        while not last:
            last = self._closed.is_set()
            try:
                self._deliver()
                pause, logged = _POLL_SECONDS, ""
            except Exception as error:
                if (cause := str(error)) != logged:
                    unexpected = not isinstance(error, FedwardenError)
                    _log.warning("webhook_failed", cause=cause, exc_info=unexpected)
                pause, logged = min(2 * pause, _MAX_PAUSE_SECONDS), cause
            self._closed.wait(pause * random.uniform(0.8, 1))  # Replicas must not retry in step.

    def _deliver(self) -> None:
        """Empty the outbox, or raise. An event that the receiver refuses holds up no later one."""
        # Connecting, the handshake, sending and the answer can each take the timeout.
        longest = _BATCH_SECONDS + 4 * self._receiver.settings.timeout_seconds
        refused: dict[bytes, _RefusedError] = {}
        while self._has_backlog():
            with self._outbox.outgoing(len(refused) + _BATCH_EVENTS, longest) as bodies:
                if not (untried := [body for body in bodies if body not in refused]):
                    break
                refused |= self._send_batch(untried)
        if refused:
            raise next(iter(refused.values()))

    def _has_backlog(self) -> bool:
        self._waiting.set(waiting := self._outbox.backlog())
        return waiting > 0

    def _send_batch(self, bodies: list[bytes]) -> "dict[bytes, _RefusedError]":
        """Send them in order while there is time, and return those that were refused."""
        end, refused = time.monotonic() + _BATCH_SECONDS, {}
        for body in bodies:
            if time.monotonic() > end:
                break
            try:
                self._send(body)
            except _RefusedError as error:
                refused[body] = error
            else:
                self._outbox.dismiss(body)
        return refused

    def _send(self, body: bytes) -> None:
        """Returns once the body need not be kept."""
        host, hours = self._receiver.host, self._receiver.settings.keep_hours
        try:
            header = EventHeader.of(body)
            if header.age_seconds > 3600 * hours:
                raise ValueError(f"it was not delivered within keep_hours = {hours:g}")
        except ValueError as error:
            _ATTEMPTS.labels("dropped").inc()
            _log.error("webhook_dropped", cause=str(error), body=body.decode(errors="replace"))
            return
        try:
            status = self._receiver.post(header.id, body)
        except (OSError, HTTPException) as error:
            _ATTEMPTS.labels("failed").inc()
            raise UnavailableError(f"{host} gave no answer: {error!s:.200}") from error
        _ATTEMPTS.labels("delivered" if status // 100 == 2 else "failed").inc()
        if status // 100 != 2:
            kind = _RefusedError if status // 100 == 4 and status not in _BUSY else UnavailableError
            note = ", and redirects are not followed" * (status // 100 == 3)
            raise kind(f"{host} answered with the status {status}{note}.")
        _log.info("webhook_delivered", type=header.kind, id=header.id)


class _RefusedError(UnavailableError):
    """The receiver works, and did not take this event."""
