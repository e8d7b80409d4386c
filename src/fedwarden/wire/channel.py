"""Connections to a service: balancing, keepalive and retries."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar, cast

import grpc

from fedwarden.config.addresses import require_tls, split_address, stays_local
from fedwarden.config.tls import TLS, Pem, read_tls
from fedwarden.errors import InputError, UnavailableError
from fedwarden.wire.status import CAUSE, NotReadyError, error_of, is_unreached

Stub = TypeVar("Stub")
Result = TypeVar("Result")

IDS_PER_CALL = 2000
"""This many of the longest ids fit in the 4 MiB that a server accepts as one message."""

_OPTIONS = {
    "grpc.lb_policy_name": "round_robin",
    "grpc.service_config_disable_resolution": 1,
    "grpc.dns_min_time_between_resolutions_ms": 2000,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 2000,
    "grpc.keepalive_time_ms": 30_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
    # The verdicts of a large round come back as one message.
    "grpc.max_receive_message_length": 256 * 2**20,
    "grpc.use_local_subchannel_pool": 1,
    # `Connection` repeats calls, so gRPC need not keep a copy of what was sent.
    "grpc.enable_retries": 0,
}
_RESOLVER = "dns:///"
_REOPEN_SECONDS = 5.0
_CAUSE_SECONDS = 1.0
_log = logging.getLogger("fedwarden")


def open_channel(address: str, pem: Pem | None = None) -> grpc.Channel:
    """A channel that spreads its calls over every address that the host's name has."""
    host, _ = split_address(address)
    options = [*_OPTIONS.items(), ("grpc.enable_http_proxy", int(not stays_local(host)))]
    if pem is None:
        return grpc.insecure_channel(_RESOLVER + address, options)
    credentials = grpc.ssl_channel_credentials(pem.ca, pem.key, pem.cert)
    return grpc.secure_channel(_RESOLVER + address, credentials, options)


class Connection(Generic[Stub]):
    """A lazy connection to one service, safe to share between threads."""

    def __init__(
        self,
        stub: Callable[[grpc.Channel], Stub],
        address: str,
        tls: TLS | None,
        timeout: float,
        *,
        insecure: bool = False,
    ) -> None:
        split_address(address)
        require_tls(address, tls is not None, insecure=insecure)
        if not 0 < timeout <= 1e9:
            raise InputError(
                f"timeout must be a positive number of seconds, at most 1e9; got {timeout!r}."
            )
        self.address = address
        self.waiting_for = ""
        """What the service last said it is waiting for, until it answers a call otherwise."""
        self._make_stub, self._tls, self._timeout = stub, tls, timeout
        self._lock = threading.Lock()
        self._pem: Pem | None = None
        self._stub: Stub | None = None
        self._channels: list[grpc.Channel] = []
        self._closing = threading.Event()
        self._attempts = 0
        """How many are under way."""
        self._last_success = 0.0
        """When the channel was opened, or last gave an answer."""

    def stub(self) -> Stub:
        """The stub for the next call, on a new channel if the TLS files have been renewed."""
        with self._lock:
            pem = read_tls(self._tls, self._pem) if self._tls else None
            if self._stub is None or pem != self._pem:
                # The previous channel stays open until the next renewal, for calls under way.
                if len(self._channels) > 1:
                    self._channels.pop(0).close()
                self._channels.append(open_channel(self.address, pem))
                self._pem, self._stub = pem, self._make_stub(self._channels[-1])
                self._last_success = time.monotonic()
            return self._stub

    def call(
        self, attempt: Callable[[Stub, float], Result], timeout: float | None = None
    ) -> Result:
        """Run `attempt(stub, seconds_left)`, and repeat it while the service is unavailable.

        It must be safe to repeat. A failure is raised as a fedwarden error.
        """
        timeout = self._timeout if timeout is None else timeout
        deadline = time.monotonic() + timeout
        closing, warned = self._closing, False
        not_ready: NotReadyError | None = None

        def wait(error: UnavailableError, pause: float) -> None:
            nonlocal warned, not_ready
            if isinstance(error, NotReadyError):
                not_ready = error
            if deadline - time.monotonic() < 2 * pause:
                # The last attempt often just runs out of time, which names no cause.
                if cause := not_ready or self.why_not_ready():
                    kind = type(not_ready) if not_ready else NotReadyError
                    raise kind(f"Held up for {timeout:g} s by {cause}")
                raise UnavailableError(f"No answer within {timeout:g} s from {error}")
            if pause >= 1 and not warned:
                _log.warning("Still trying, for up to %g s, to reach %s", timeout, error)
                warned = True
            if closing.wait(pause * random.uniform(0.5, 1)):
                raise UnavailableError(f"The connection to {self.address} was closed.")

        return self.repeat(lambda stub: attempt(stub, deadline - time.monotonic()), wait)

    def repeat(
        self, attempt: Callable[[Stub], Result], wait: Callable[[UnavailableError, float], None]
    ) -> Result:
        """Like `call`, where `wait(error, seconds)` pauses after each failure, or gives up."""
        pause = 0.05
        while True:
            closing = self._closing
            try:
                return self._attempt(attempt)
            except grpc.RpcError as failure:
                error = error_of(failure, self.address)
            except UnavailableError as failure:
                error = failure
            except ValueError as failure:
                if not closing.is_set():
                    raise
                error = UnavailableError(str(failure))  # gRPC's error for a closed channel.
            self.waiting_for = str(error) if isinstance(error, NotReadyError) else ""
            if not isinstance(error, UnavailableError):
                raise error
            wait(error, pause)
            pause = min(2 * pause, 1.0)

    def why_not_ready(self) -> str:
        """What the service's health check says, over the open connection. Empty if nothing."""
        with self._lock:
            channels = self._channels[-1:]
        try:
            check: grpc.UnaryUnaryMultiCallable[bytes, bytes]
            check = channels[0].unary_unary("/grpc.health.v1.Health/Check")
            # An empty message asks about the whole server.
            _, call = check.with_call(b"", timeout=_CAUSE_SECONDS)
        except (grpc.RpcError, IndexError, ValueError):  # No answer, or no open channel.
            return ""
        cause = dict(cast(Iterable[tuple[str, bytes]], call.trailing_metadata() or ())).get(CAUSE)
        return f"{self.address}, which is not ready: {cause.decode()}" if cause else ""

    def close(self) -> None:
        """End the calls under way. A later call connects again."""
        with self._lock:
            self._closing.set()
            self._closing = threading.Event()
            self._disconnect()

    def _attempt(self, attempt: Callable[[Stub], Result]) -> Result:
        with self._lock:
            self._attempts += 1
        try:
            result = attempt(self.stub())
            self._last_success, self.waiting_for = time.monotonic(), ""
            return result
        except grpc.RpcError as failure:
            # While a name has no address, as a headless Service with no ready pod, gRPC waits
            # ever longer to ask again, up to two minutes. A new channel asks at once.
            with self._lock:
                stale = time.monotonic() - self._last_success > _REOPEN_SECONDS
                if stale and self._attempts == 1 and is_unreached(failure):
                    self._disconnect()
            raise
        finally:
            with self._lock:
                self._attempts -= 1

    def _disconnect(self) -> None:
        self._stub = None
        while self._channels:
            self._channels.pop().close()
