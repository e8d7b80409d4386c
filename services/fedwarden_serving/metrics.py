"""The Prometheus metrics that every server has, and the port that shows them.

A service defines its own with `prometheus_client`, at module level: the port shows them all.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import prometheus_client
from prometheus_client import Counter, Gauge, Histogram

from fedwarden.config.addresses import split_address

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)
_CALLS = Counter("fedwarden_rpc_calls", "Calls that ended, by status.", ["rpc", "code"])
_SECONDS = Histogram(
    "fedwarden_rpc_duration_seconds", "How long calls took.", ["rpc"], buckets=_BUCKETS
)
_OPEN = Gauge("fedwarden_rpc_open_calls", "Calls under way.", ["rpc"])
_RECEIVED = Counter("fedwarden_rpc_received_bytes", "The size of the requests read.", ["rpc"])
_SENT = Counter("fedwarden_rpc_sent_bytes", "The size of the responses written.", ["rpc"])

READY = Gauge("fedwarden_ready", "1 while the server's dependencies answer.", ["server"])
CERTIFICATE_EXPIRY = Gauge(
    "fedwarden_certificate_expiry_timestamp_seconds",
    "When the certificate that the server shows expires.",
    ["server"],
)
REVOKED = Gauge(
    "fedwarden_revoked_certificates", "The certificates on the server's list.", ["server"]
)


class CallMetrics:
    """The series of one RPC."""

    def __init__(self, rpc: str) -> None:
        self._rpc, self._seconds, self._open = rpc, _SECONDS.labels(rpc), _OPEN.labels(rpc)
        self.received, self.sent = _RECEIVED.labels(rpc), _SENT.labels(rpc)
        _CALLS.labels(rpc, "OK")

    def begin(self) -> None:
        self._open.inc()

    def end(self, code: str, seconds: float) -> None:
        self._open.dec()
        self._seconds.observe(seconds)
        _CALLS.labels(self._rpc, code).inc()


class LabelValues:
    """Bounds a label whose values callers choose. Past `limit` distinct ones, it is `_other`."""

    def __init__(self, limit: int) -> None:
        self._limit, self._lock = limit, threading.Lock()
        self._seen: set[str] = set()

    def __call__(self, value: str) -> str:
        with self._lock:
            if len(self._seen) < self._limit:
                self._seen.add(value)
            return value if value in self._seen else "_other"


@contextmanager
def serve_metrics(address: str) -> Iterator[str]:
    """Show the process's metrics over HTTP, and yield the bound address."""
    host, port = split_address(address)
    server, _ = prometheus_client.start_http_server(port, host.strip("[]"))
    with server:
        try:
            yield f"{host}:{server.server_port}"
        finally:
            server.shutdown()
