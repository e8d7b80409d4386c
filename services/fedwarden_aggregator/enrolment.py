"""The calls by which invited sites get their certificates, and renew them."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

import structlog

from fedwarden.errors import DeniedError, UnavailableError
from fedwarden.v1 import enrolment_pb2 as pb
from fedwarden_aggregator.threads import ThreadPool
from fedwarden_serving import Caller, Role, Service, allow
from fedwarden_serving.identity import Guest
from fedwarden_serving.site_authority import SiteAuthority

Result = TypeVar("Result")

_log = structlog.get_logger()


def enrolment_service(authority: SiteAuthority, thread: ThreadPool) -> Service:
    descriptor = pb.DESCRIPTOR.services_by_name["EnrolmentService"]
    return Service(descriptor, EnrolmentServicer(authority, thread))


class EnrolmentServicer:
    def __init__(self, authority: SiteAuthority, thread: ThreadPool) -> None:
        self._authority, self._thread = authority, thread

    @allow(Guest.INVITEE)
    async def Enrol(self, request: pb.EnrolRequest, caller: Caller) -> pb.EnrolResponse:
        name, digest, csr = (
            caller.own_id(""),
            request.invitation_digest,
            request.certificate_request,
        )
        site, certificate = await self._run(
            lambda now: self._authority.enrol(name, digest, csr, now)
        )
        _log.info("site_enrolled", client=site)
        return pb.EnrolResponse(certificate=certificate)

    @allow(Role.WORKER)
    async def Renew(self, request: pb.RenewRequest, caller: Caller) -> pb.RenewResponse:
        if (serial := caller.serial) is None:
            raise DeniedError("Only a certificate can be renewed.")
        certificate = await self._run(lambda now: self._authority.renew(serial, now))
        _log.info("site_certificate_renewed", client=caller.name)
        return pb.RenewResponse(certificate=certificate)

    async def _run(self, change: Callable[[datetime], Result]) -> Result:
        try:
            return await self._thread.run(lambda: change(datetime.now(UTC)))
        except OSError as error:
            raise UnavailableError(
                f"The aggregator cannot write to its enrolment.dir: {error.strerror}."
            ) from error
