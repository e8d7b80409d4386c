"""The one mapping between fedwarden's errors and gRPC status codes."""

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
# A status message travels percent-encoded, in metadata that clients cap at 8 KiB.
_MAX_DETAIL_BYTES = 2000


def status_of(error: errors.FedwardenError) -> tuple[StatusCode, str]:
    """The code and message with which a server reports an expected error."""
    code = next(_CODES[kind] for kind in type(error).__mro__ if kind in _CODES)
    details = str(error).encode(errors="backslashreplace")[:_MAX_DETAIL_BYTES]
    return code, details.decode(errors="ignore")


def error_of(failure: RpcError, address: str) -> Exception:
    """The fedwarden error that a failed call to `address` stands for."""
    code, details = failure.code(), failure.details() or ""
    if code == StatusCode.UNIMPLEMENTED:
        details = "It does not offer this call: check that the address is the right service's."
    return _ERRORS.get(code, errors.FedwardenError)(f"{address}: {details or code.name}")
