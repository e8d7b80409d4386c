"""Whether the parts may listen and dial as the settings say, and can then reach each other."""

from typing import Any

from fedwarden.config.addresses import require_tls, split_address, stays_local
from fedwarden.config.settings import tls_of
from fedwarden.config.tls import read_tls
from fedwarden_cli.checks.report import CheckReport

_SERVERS = ("aggregator", "detector", "reputation")
_CALLS = (
    ("aggregator", "detector", ("detector",)),
    ("detector", "reputation", ("reputation",)),
    ("worker", "aggregator", ("aggregator",)),
    ("operator", "address", ("detector", "reputation")),
    ("operator", "aggregator", ("aggregator",)),
)
"""Who calls, the key that holds the address, and the servers that the address may name."""


def check_connections(sections: dict[str, Any], report: CheckReport) -> None:
    listeners: dict[str, str] = {}
    for name, section in sections.items():
        with report.catching_errors(name):
            if tls := tls_of(getattr(section, "tls", None)):
                read_tls(tls)
            if name == "webhook" and section.url:
                from fedwarden_serving.webhook_endpoint import WebhookEndpoint

                host = WebhookEndpoint(section).host
                report.add("ok", name, f"Events go to {host}; none was sent.")
            if name in _SERVERS:
                from fedwarden_serving import Server

                Server(name, section, [])  # It refuses an unsafe address, and does not listen yet.
                other = listeners.setdefault(section.listen, name)
                if other != name and split_address(section.listen)[1]:
                    message = f"The {other} listens on {section.listen} too: they need two hosts."
                    report.add("warning", name, message)
    for caller, key, servers in _CALLS:
        if caller in sections:
            with report.catching_errors(caller):
                _check_call(sections, caller, key, servers, report)
    _check_backends(sections, report)


def _check_call(
    sections: dict[str, Any], caller: str, key: str, servers: tuple[str, ...], report: CheckReport
) -> None:
    section = sections[caller]
    if address := getattr(section, key):
        require_tls(address, bool(section.tls), insecure=section.insecure)
    for server in servers:
        if caller in _SERVERS and key not in section.model_fields_set:
            # `serve all` joins the two. A detector that is alone in its file has its own store.
            joined = server in sections or (caller == "detector" and "aggregator" in sections)
        else:
            joined = bool(address) and server in sections and _names(address, sections[server])
        if joined and bool(section.tls) != bool(getattr(sections.get(server), "tls", None)):
            has, lacks = (caller, server) if section.tls else (server, caller)
            # A site and an operator may each get their certificate from variables.
            level: Any = "warning" if lacks not in _SERVERS else "problem"
            message = (
                f"[{has}] has TLS and [{lacks}] has none, so the {caller} cannot reach the "
                f"{server} service: set [{lacks}.tls]."
            )
            report.add(level, caller, message)


def _names(address: str, server: Any) -> bool:
    """Whether the address is surely that of the server in this file."""
    host, port = split_address(address)
    return address == server.listen or (
        stays_local(host) and port == split_address(server.listen)[1]
    )


def _check_backends(sections: dict[str, Any], report: CheckReport) -> None:
    """Redis, Ray and the bucket. Only the bucket is dialled."""
    if reputation := sections.get("reputation"):
        with report.catching_errors("reputation"):
            reputation.require_redis_tls()
    for name in ("aggregator", "detector"):
        if name in sections and sections[name].engine == "ray":
            with report.catching_errors(name):
                sections[name].executor()
    aggregator = sections.get("aggregator")
    with report.catching_errors("aggregator"):
        bucket = aggregator.bucket(aggregator.federation) if aggregator else None
        if bucket and bucket.keeps_versions():
            message = (
                f"The bucket {bucket.name!r} has versioning, so the sites' updates stay in it "
                "after they are deleted. Suspend versioning, or add a lifecycle rule that expires "
                f"noncurrent versions under {bucket.prefix}/."
            )
            report.add("warning", "aggregator", message)
