"""Saying whether a service is ready and why not, and asking another."""

from typing import Any

from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from fedwarden.config.tls import TLS
from fedwarden.errors import UnavailableError
from fedwarden.wire.channel import Link
from fedwarden.wire.status import CAUSE, shortened


class ExplainedHealth:
    """The standard health service, whose checks carry `cause` in a trailer."""

    def __init__(self) -> None:
        self.plain = health.aio.HealthServicer()
        """The same answers without the cause, for a port that anyone may call."""
        self.cause = ""
        self.Watch = self.plain.Watch

    async def Check(self, request: HealthCheckRequest, context: Any) -> HealthCheckResponse:
        if self.cause:
            context.set_trailing_metadata([(CAUSE, shortened(self.cause).encode())])
        return await self.plain.Check(request, context)


class HealthProbe:
    """Calling it raises `UnavailableError` unless the service is ready within the timeout."""

    def __init__(self, address: str, tls: TLS | None = None, timeout: float = 2) -> None:
        self._link = Link(HealthStub, address, tls, timeout)

    def __call__(self) -> None:
        self._link.call(self._check)

    def close(self) -> None:
        self._link.close()

    def _check(self, stub: HealthStub, timeout: float) -> None:
        if stub.Check(HealthCheckRequest(), timeout=timeout).status != HealthCheckResponse.SERVING:
            raise UnavailableError(f"{self._link.address}: It is not ready.")
