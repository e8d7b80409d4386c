"""A quick check that some service is up, so that `status` need not wait for retries."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import grpc

from fedwarden.config.addresses import require_tls
from fedwarden.config.tls import TLS, read_tls
from fedwarden.errors import UnavailableError
from fedwarden.wire.channel import open_channel
from fedwarden.wire.status import is_unreached

_SECONDS = 1.0
"""With the command's own start, under 3 s."""


def require_any_reachable(
    services: Mapping[str, str], tls: TLS | None, *, insecure: bool = False
) -> None:
    """Raise unless one of the services answers. `services` maps their names to addresses."""
    for address in services.values():
        require_tls(address, tls is not None, insecure=insecure)
    pem = read_tls(tls) if tls else None

    def failure_cause(address: str) -> str:
        with open_channel(address, pem) as channel:
            check: grpc.UnaryUnaryMultiCallable[bytes, bytes]
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            try:
                check(b"", timeout=_SECONDS)
            except grpc.RpcError as failure:
                if failure.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                    return f"no answer within {_SECONDS:g} s"
                if is_unreached(failure):
                    return failure.details() or "no connection"
        return ""

    with ThreadPoolExecutor() as pool:
        causes = dict(zip(services, pool.map(failure_cause, services.values()), strict=True))
    if all(causes.values()):
        listed = ", nor ".join(f"{name} at {services[name]} ({causes[name]})" for name in services)
        raise UnavailableError(
            f"Cannot reach {listed}. Start the services, name another with --address, "
            "or set operator.timeout_seconds to wait for them."
        )
