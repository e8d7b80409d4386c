"""The one mapping between fedwarden's errors and gRPC status codes."""

from collections.abc import Iterable
from typing import cast

from grpc import RpcError, StatusCode

from fedwarden import errors

_CODES: dict[type[Exception], StatusCode] = {
    errors.InputError: StatusCode.INVALID_ARGUMENT,
    errors.LimitError: StatusCode.RESOURCE_EXHAUSTED,
    errors.FormatError: StatusCode.DATA_LOSS,
    errors.RequestReusedError: StatusCode.ALREADY_EXISTS,
    errors.ConflictError: StatusCode.ABORTED,
    errors.UnavailableError: StatusCode.UNAVAILABLE,
    errors.DeniedError: StatusCode.PERMISSION_DENIED,
    errors.FedwardenError: StatusCode.FAILED_PRECONDITION,
}
_ERRORS = {code: kind for kind, code in _CODES.items()} | {
    StatusCode.DEADLINE_EXCEEDED: errors.UnavailableError,
    StatusCode.CANCELLED: errors.UnavailableError,
    StatusCode.UNAUTHENTICATED: errors.DeniedError,
}
ANSWERED = ("fedwarden-answered", "1")
"""The trailer that tells a server's own refusal from a failure to reach it."""
_HELD = (ANSWERED[0], "held")
CAUSE = "fedwarden-cause-bin"
"""The trailer in which a health check says why the server is not ready."""
# A status message travels percent-encoded, in metadata that clients cap at 8 KiB.
_MAX_DETAIL_BYTES = 2000


class NotReadyError(errors.UnavailableError):
    """The service was reached, and said what it is waiting for."""


class HeldError(NotReadyError):
    """The federation waits for an operator to restore its store, or to accept the loss."""


def trailer_of(error: errors.FedwardenError) -> tuple[str, str]:
    """What a server sends with its refusal."""
    return _HELD if isinstance(error, HeldError) else ANSWERED


def status_of(error: errors.FedwardenError) -> tuple[StatusCode, str]:
    """The code and message with which a server reports an expected error."""
    code = next(_CODES[kind] for kind in type(error).__mro__ if kind in _CODES)
    return code, shortened(str(error))


def shortened(details: str) -> str:
    """As much of a message as fits in a trailer."""
    return details.encode(errors="backslashreplace")[:_MAX_DETAIL_BYTES].decode(errors="ignore")


def is_unreached(failure: RpcError) -> bool:
    """Whether the call failed for want of a connection."""
    return failure.code() == StatusCode.UNAVAILABLE and ANSWERED[0] not in _trailers(failure)


def error_of(failure: RpcError, address: str) -> Exception:
    """The fedwarden error that a failed call to `address` stands for."""
    code, details = failure.code(), failure.details() or ""
    if code == StatusCode.UNIMPLEMENTED:
        details = "It does not offer this call: check that the address is the right service's."
    kind = _ERRORS.get(code, errors.FedwardenError)
    if code == StatusCode.UNAVAILABLE and not is_unreached(failure):
        kind = HeldError if _HELD in _trailers(failure).items() else NotReadyError
    return kind(f"{address}: {details or code.name}")


def _trailers(failure: RpcError) -> dict[str, str]:
    return dict(cast(Iterable[tuple[str, str]], failure.trailing_metadata() or ()))
