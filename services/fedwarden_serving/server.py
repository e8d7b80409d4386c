"""A gRPC server with health, metrics, reflection, renewable TLS and a graceful stop."""

import asyncio
import resource
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

import grpc
import structlog
from google.protobuf.descriptor import ServiceDescriptor

from fedwarden.config.addresses import is_loopback, split_address
from fedwarden.config.settings import tls_of
from fedwarden.config.tls import TLS
from fedwarden.errors import FedwardenError, InputError
from fedwarden.files import write_atomically
from fedwarden_serving.builtin_services import REFLECTION, Reflection, health_handler
from fedwarden_serving.call_limiter import CallLimiter
from fedwarden_serving.calls import Endpoint
from fedwarden_serving.credentials import renewing_credentials
from fedwarden_serving.health import Health
from fedwarden_serving.metrics import READY, serve_metrics
from fedwarden_serving.pools import run_in
from fedwarden_serving.revocation import Revocations
from fedwarden_serving.settings import ServerSettings

_OPTIONS = {
    # Otherwise a second server on the same port would silently share its calls.
    "grpc.so_reuseport": 0,
    "grpc.keepalive_time_ms": 60_000,
    "grpc.keepalive_timeout_ms": 30_000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.min_ping_interval_without_data_ms": 5000,
    "grpc.http2.max_pings_without_data": 0,
    # No compression: weights do not shrink, and a small message could inflate to a huge one.
    "grpc.compression_enabled_algorithms_bitset": 1,
    # A window that grew with the link would let an upload that outruns the disk fill the memory.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.max_frame_size": 2**21,
    # gRPC's own queue of new calls drops some past 1,000, and a round wakes more workers at once.
    "grpc.server.max_pending_requests": 100_000,
    "grpc.server.max_pending_requests_hard_limit": 100_000,
}
_log = structlog.get_logger()


@dataclass(frozen=True)
class Service:
    """A service of the protocol, and the object with a method for each of its RPCs."""

    descriptor: ServiceDescriptor
    servicer: object
    check: Callable[[], object] | None = None
    """Raises a fedwarden error while a dependency is down. It runs in a thread, and may block."""


class Server:
    """Serves inside `async with`. On leaving, calls under way get `stop_seconds` to finish."""

    def __init__(
        self,
        name: str,
        settings: ServerSettings,
        services: Sequence[Service],
        revocations: Revocations | None = None,
        also_trusted: bytes = b"",
    ) -> None:
        host, _ = split_address(settings.listen)
        self._title = "reputation service" if name == "reputation" else name
        if not (settings.tls or settings.insecure or is_loopback(host)):
            raise InputError(
                f"The {self._title} will not listen on {settings.listen} without TLS: "
                f"set [{name}.tls] (`fedwarden certs` makes the files), listen on 127.0.0.1, "
                "or pass --insecure."
            )
        self.name = name
        self.address = ""
        """The bound `host:port`."""
        self.health_address: str | None = None
        self.metrics_address: str | None = None
        self.stop_requested = asyncio.Event()
        """Set it to make `run` return."""
        self._settings, self._services = settings, services
        self._names = [service.descriptor.full_name for service in services]
        self._health = Health(self._names)
        self._revocations = revocations or Revocations(name, settings)
        self._also_trusted = also_trusted

    async def __aenter__(self) -> Self:
        settings = self._settings
        async with AsyncExitStack() as stack:
            self._publish(ready=False)
            stack.callback(asyncio.create_task(self._revocations.follow()).cancel)
            if settings.health_listen:
                probes = self._build_probes()
                self.health_address = await self._start(probes, settings.health_listen, None)
                stack.push_async_callback(probes.stop, None)
            if address := settings.metrics_listen:
                with self._binding(address):
                    self.metrics_address = stack.enter_context(serve_metrics(address))
            server = self._build()
            self.address = await self._start(server, settings.listen, tls_of(settings.tls))
            stack.push_async_callback(server.stop, settings.stop_seconds)
            stack.callback(self._health.stop)
            stack.callback(READY.labels(self.name).set, 0)
            # A thread of its own, since calls to a frozen dependency take up all the shared ones.
            thread = ThreadPoolExecutor(1, "readiness")
            stack.callback(thread.shutdown, wait=False)
            stack.callback(asyncio.create_task(self._watch_dependencies(thread)).cancel)
            if file := settings.address_file:
                write_atomically(file, f"{self.address}\n".encode())
                stack.callback(file.unlink, missing_ok=True)
            self._stack = stack.pop_all()
        _log.info(
            "listening",
            service=self.name,
            address=self.address,
            tls=bool(settings.tls),
            health=self.health_address,
            metrics=self.metrics_address,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()
        _log.info("stopped", service=self.name)

    def _build(self) -> grpc.aio.Server:
        options = _OPTIONS | {
            "grpc.max_connection_age_ms": int(1000 * self._settings.connection_seconds),
            "grpc.http2.lookahead_bytes": self._settings.limits.stream_window_bytes,
        }
        endpoint = partial(
            Endpoint,
            settings=self._settings,
            limiter=CallLimiter(self._settings.limits),
            revocations=self._revocations,
        )
        handlers = [health_handler(self._health, endpoint, self._revocations)]
        for service in (*self._services, Service(REFLECTION, Reflection(self._names))):
            methods = {
                rpc.name: endpoint(rpc, service.servicer).handler()
                for rpc in service.descriptor.methods
            }
            handlers.append(
                grpc.method_handlers_generic_handler(service.descriptor.full_name, methods)
            )
        return grpc.aio.server(handlers=handlers, options=list(options.items()))

    def _build_probes(self) -> grpc.aio.Server:
        """Its callers are counted apart, since they show no certificate."""
        settings = self._settings.model_copy(update={"tls": None})
        endpoint = partial(Endpoint, settings=settings, limiter=CallLimiter(settings.limits))
        handlers = [health_handler(self._health, endpoint)]
        return grpc.aio.server(handlers=handlers, options=list(_OPTIONS.items()))

    async def _start(self, server: grpc.aio.Server, address: str, tls: TLS | None) -> str:
        with self._binding(address):
            if tls is None:
                port = server.add_insecure_port(address)
            else:
                credentials = renewing_credentials(self.name, tls, self._also_trusted)
                port = server.add_secure_port(address, credentials)
        await server.start()
        return f"{split_address(address)[0]}:{port}"

    @contextmanager
    def _binding(self, address: str) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"The {self._title} cannot listen on {address}: the port is taken, "
                "or the host is not this machine."
            ) from error

    async def _watch_dependencies(self, thread: ThreadPoolExecutor) -> None:
        checks = [service.check for service in self._services if service.check]
        was_ready = None
        while True:
            problem = None
            try:
                for check in checks:
                    await run_in(thread, check)
            except Exception as error:
                problem = str(error)
            ready, self._health.cause = problem is None, problem or ""
            if ready != was_ready:
                self._publish(ready)
                if ready:
                    _log.info("ready", service=self.name)
                else:
                    _log.warning("not_ready", service=self.name, cause=problem)
            was_ready = ready
            await asyncio.sleep(2 if ready else 0.25)

    def _publish(self, ready: bool) -> None:
        READY.labels(self.name).set(ready)
        self._health.publish(ready=ready)


def run(serving: AbstractAsyncContextManager[Server]) -> None:
    """Serve until SIGTERM, SIGINT or the server's `stop_requested`."""

    # Each worker holds a socket, and the usual soft limit is 1,024 descriptors.
    with suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

    async def main() -> None:
        async with serving as server:
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, server.stop_requested.set)
            await server.stop_requested.wait()

    try:
        asyncio.run(main())
    except ExceptionGroup as group:
        # A service's task group wraps what its tasks raise, and an expected error is one line.
        if isinstance(group.exceptions[0], FedwardenError):
            raise group.exceptions[0] from None
        raise
