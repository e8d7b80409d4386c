"""Saying whether a service is ready and why not, and asking another."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from fedwarden.config.tls import TLS
from fedwarden.errors import UnavailableError
from fedwarden.wire.channel import Connection
from fedwarden_serving.calls import allow
from fedwarden_serving.identity import Caller, Role

LIVENESS = "liveness"
"""The health check that passes while the process runs, whatever its dependencies do."""


class Health:
    """The standard health service's answers, for the whole server and for `services`."""

    def __init__(self, services: Sequence[str]) -> None:
        self.cause = ""
        """Why the server is not ready."""
        self._names = {"", *services}
        self._ready = self._stopping = False
        self._changed = asyncio.Event()

    def publish(self, *, ready: bool) -> None:
        self._ready = ready
        self._changed.set()
        self._changed = asyncio.Event()

    def stop(self) -> None:
        """Fail every check from now on, and end the watches, which would hold a stop up."""
        self._stopping = True
        self.publish(ready=False)

    def answer(self, service: str) -> HealthCheckResponse:
        if service != LIVENESS and service not in self._names:
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        passes = not self._stopping and (self._ready or service == LIVENESS)
        return HealthCheckResponse(status="SERVING" if passes else "NOT_SERVING")

    @allow(*Role)
    async def Watch(
        self, request: HealthCheckRequest, caller: Caller
    ) -> AsyncIterator[HealthCheckResponse]:
        told = None
        while True:
            if (answer := self.answer(request.service)) != told:
                yield (told := answer)
            elif self._stopping:
                raise UnavailableError("The server is stopping.")
            else:
                await self._changed.wait()


class HealthProbe:
    """Calling it raises `UnavailableError` unless the service is ready within the timeout."""

    def __init__(self, address: str, tls: TLS | None = None, timeout: float = 2) -> None:
        # A probe sends nothing, and its owner has checked the address.
        self._link = Connection(HealthStub, address, tls, timeout, insecure=True)

    def __call__(self) -> None:
        self._link.call(self._check)

    def close(self) -> None:
        self._link.close()

    def _check(self, stub: HealthStub, timeout: float) -> None:
        if stub.Check(HealthCheckRequest(), timeout=timeout).status != HealthCheckResponse.SERVING:
            raise UnavailableError(f"{self._link.address}: It is not ready.")
