"""The path of every call: identify, authorise, admit, read, run, and report the outcome.

A servicer's method takes the request (or an async iterator of them) and the `Caller`. It returns
or yields responses, and refuses by raising a fedwarden error.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from datetime import UTC, datetime
from typing import Any, TypeAlias, TypeVar

import grpc
import structlog
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from fedwarden.errors import FedwardenError, InputError, UnavailableError
from fedwarden.wire.framing import parser
from fedwarden.wire.status import ANSWERED, shortened, status_of, trailer_of
from fedwarden_serving.call_limiter import CallLimiter
from fedwarden_serving.identity import Caller, Guest, Role, identify
from fedwarden_serving.metrics import CallMetrics
from fedwarden_serving.revocation import Revocations
from fedwarden_serving.settings import ServerSettings

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
Method = TypeVar("Method", bound=Callable[..., Any])
Result = TypeVar("Result")

_log = structlog.get_logger()


def allow(*roles: Role | Guest) -> Callable[[Method], Method]:
    """State who may call a servicer's method. A server refuses to start with one unmarked."""

    def mark(method: Method) -> Method:
        vars(method)["roles"] = roles
        return method

    return mark


def certificate_of(context: Context) -> bytes | None:
    """The PEM certificate that TLS has verified, or None on a port without TLS."""
    return next(iter(context.auth_context().get("x509_pem_cert", ())), None)


class Endpoint:
    """One RPC of one server."""

    def __init__(
        self,
        descriptor: MethodDescriptor,
        servicer: object,
        settings: ServerSettings,
        limiter: CallLimiter,
        revocations: Revocations | None = None,
    ) -> None:
        self._descriptor, self._settings, self._limiter = descriptor, settings, limiter
        self._revocations = revocations
        self._method = getattr(servicer, descriptor.name)
        self._roles = self._method.roles
        self._parse = parser(GetMessageClass(descriptor.input_type))
        self._metrics = CallMetrics(f"{descriptor.containing_service.name}/{descriptor.name}")

    def handler(self) -> "grpc.RpcMethodHandler[Any, Any]":
        # On the wire a single request is a stream of one. Declaring every call as a stream
        # puts the checks of identity and limits before the first byte is read.
        if self._descriptor.server_streaming:
            return grpc.stream_stream_rpc_method_handler(self._handle)
        return grpc.stream_unary_rpc_method_handler(self._handle)

    async def _handle(self, _requests: object, context: Context) -> bytes | None:
        started, caller = time.monotonic(), Caller()
        code, details, trailer = grpc.StatusCode.CANCELLED, "", ANSWERED
        self._metrics.begin()
        try:
            async with AsyncExitStack() as stack:
                if self._settings.tls:
                    certificate = certificate_of(context) or b""
                    caller = identify(certificate, datetime.now(UTC))
                    if self._revocations:
                        await stack.enter_async_context(self._revocations.watching(certificate))
                caller.require_role(self._roles, self._descriptor.name)
                slot = self._limiter.admit((caller.role, caller.name or context.peer()))
                stack.enter_context(slot)
                response = await self._answer(context, caller)
            code = grpc.StatusCode.OK
            return response
        except FedwardenError as error:
            (code, details), trailer = status_of(error), trailer_of(error)
        except Exception as error:
            _log.exception("call_crashed", call=self._descriptor.full_name)
            code, details = grpc.StatusCode.INTERNAL, self._crash(error, caller)
        finally:
            seconds = time.monotonic() - started
            self._metrics.end(code.name, seconds)
            (_log.warning if details else _log.debug)(
                "call",
                call=self._descriptor.full_name,
                caller=caller.name,
                code=code.name,
                details=details,
                seconds=round(seconds, 4),
            )
        return await context.abort(code, details, (trailer,))

    def _crash(self, error: Exception, caller: Caller) -> str:
        """The exception's text may tell of the clean set or other sites, so no site gets it."""
        text = "" if caller.role in (Role.WORKER, Guest.INVITEE) else f": {error!s:.400}"
        cause = f"{self._descriptor.name} failed with {type(error).__name__}{text}".rstrip(": .")
        return shortened(f"{cause}. The server's log has the traceback.")

    async def _answer(self, context: Context, caller: Caller) -> bytes | None:
        request: Message | AsyncIterator[Message] | None
        if self._descriptor.client_streaming:
            request = self._read_all(context)
        elif (request := await self._read(context)) is None:
            raise InputError("The call ended without a request.")
        if not self._descriptor.server_streaming:
            response: Message = await self._method(request, caller)
            return self._encode(response)
        async with aclosing(self._method(request, caller)) as responses:
            async for response in responses:
                await self._promptly(context.write(self._encode(response)))
        return None

    def _encode(self, response: Message) -> bytes:
        data = response.SerializeToString()
        self._metrics.sent.inc(len(data))
        return data

    async def _read_all(self, context: Context) -> AsyncIterator[Message]:
        if (header := await self._read(context)) is None:
            return
        yield header
        # A caller that waits for this go-ahead fills no buffer here until the servicer reads on.
        if not self._descriptor.server_streaming:
            await self._promptly(context.send_initial_metadata(()))
        while (request := await self._read(context)) is not None:
            yield request

    async def _read(self, context: Context) -> Message | None:
        data = await self._promptly(context.read())
        if not isinstance(data, bytes):
            return None
        self._metrics.received.inc(len(data))
        try:
            return self._parse(data)
        except DecodeError as error:
            raise InputError(f"A message is not a {self._descriptor.input_type.name}.") from error

    async def _promptly(self, transfer: Awaitable[Result]) -> Result:
        seconds = self._settings.limits.stream_idle_seconds
        try:
            async with asyncio.timeout(seconds):
                return await transfer
        except TimeoutError:
            raise UnavailableError(
                f"The stream stalled past the limit stream_idle_seconds = {seconds:g}."
            ) from None
        except grpc.aio.InternalError:
            raise UnavailableError("The caller went away.") from None
