"""gRPC's own services, health and reflection, with the same access checks as fedwarden's."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from fedwarden.errors import DeniedError
from fedwarden.wire.status import CAUSE, shortened, status_of
from fedwarden_serving.calls import Endpoint, allow, certificate_of
from fedwarden_serving.health import Health
from fedwarden_serving.identity import Caller, Role, has_role
from fedwarden_serving.revocation import Revocations

HEALTH = health_pb2.DESCRIPTOR.services_by_name["Health"]
REFLECTION = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]


class Reflection:
    """Describes `services` and the two standard ones."""

    def __init__(self, services: Sequence[str]) -> None:
        names = [*services, HEALTH.full_name, REFLECTION.full_name]
        self._standard = reflection.aio.ReflectionServicer(names)

    @allow(*Role)
    def ServerReflectionInfo(self, requests: AsyncIterator[Any], caller: Caller) -> Any:
        return self._standard.ServerReflectionInfo(requests, None)


def health_handler(
    health: Health,
    endpoint: Callable[[MethodDescriptor, object], Endpoint],
    revocations: Revocations | None = None,
) -> grpc.GenericRpcHandler:
    """A check holds nothing and is not counted, so that a full server is not taken for a dead one.

    Without `revocations` the port is open to anyone, and is not told the cause. Nor is a guest.
    """

    async def check(request: health_pb2.HealthCheckRequest, context: Any) -> Any:
        if revocations:
            try:
                revocations.check(certificate := certificate_of(context))
            except DeniedError as error:
                await context.abort(*status_of(error))
            if health.cause and (certificate is None or has_role(certificate)):
                context.set_trailing_metadata([(CAUSE, shortened(health.cause).encode())])
        answer = health.answer(request.service)
        if answer.status == answer.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND)
        return answer

    handlers = {
        "Check": grpc.unary_unary_rpc_method_handler(
            check,
            health_pb2.HealthCheckRequest.FromString,
            health_pb2.HealthCheckResponse.SerializeToString,
        ),
        "Watch": endpoint(HEALTH.methods_by_name["Watch"], health).handler(),
    }
    return grpc.method_handlers_generic_handler(HEALTH.full_name, handlers)
