"""Addresses of services, as `host:port`, and which of them may be dialled without TLS."""

import ipaddress
import os
import re
from urllib.parse import urlsplit

from fedwarden.errors import InputError

_PORTS = {"http": 80, "redis": 6379}


def split_address(address: str) -> tuple[str, int]:
    """The host and port of `host:port`. An IPv6 host keeps its brackets."""
    host, _, port = address.rpartition(":")
    if not re.fullmatch(r"[^\s/@]+:[0-9]{1,5}", address) or int(port) > 65535:
        raise InputError(f"An address must look like 'host:port'; got {address!r}.")
    return host, int(port)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def stays_local(host: str) -> bool:
    """Whether dialling it stays on this machine, as it does for a server's wildcard address."""
    return is_loopback(host) or host.strip("[]") in ("0.0.0.0", "::")


def require_tls(
    address: str,
    encrypted: bool,
    *,
    insecure: bool,
    remedy: str = "set its `tls` (`fedwarden certs` makes the files)",
) -> None:
    """Refuse to dial another machine in the clear, unless the user has allowed it."""
    if not (encrypted or insecure or stays_local(split_address(address)[0])):
        raise InputError(
            f"Will not connect to {address} without TLS, since anyone on the way could read and "
            f"change what is sent: {remedy}. On a network that you trust, pass --insecure, or "
            "set `insecure` to true."
        )


def require_ray_tls(address: str, *, insecure: bool) -> None:
    """The same for a Ray cluster's head, whose TLS is set in the environment."""
    encrypted = os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true")
    remedy = "turn on Ray's TLS, with RAY_USE_TLS=1"
    require_tls(address, encrypted, insecure=insecure, remedy=remedy)


def require_tls_of_url(url: str, plain_scheme: str, *, insecure: bool) -> None:
    """The same for a URL, whose scheme gains an `s` under TLS. It may hold a password."""
    try:
        place = urlsplit(url)
        host, port = place.hostname or "localhost", place.port or _PORTS[plain_scheme]
    except ValueError:
        return  # It cannot be dialled, and its reader says why.
    # With a later @, what looks like the host is a part of the password.
    if place.scheme == plain_scheme and "@" not in place.path + place.query + place.fragment:
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        require_tls(address, False, insecure=insecure, remedy=f"use {plain_scheme}s://")
