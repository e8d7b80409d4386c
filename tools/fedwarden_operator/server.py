"""The live dashboard: the report's page, and what has happened since a revision. Read-only."""

import json
import logging
import socket
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from fedwarden.config.addresses import is_loopback, split_address
from fedwarden.errors import InputError
from fedwarden_operator.feed import Feed, History, Read
from fedwarden_operator.overview import DEFAULT_ROUNDS
from fedwarden_operator.page import empty_dashboard

_log = logging.getLogger("fedwarden.dashboard")


class Dashboard(ThreadingHTTPServer):
    """Listens once it is made; `serve_forever` answers."""

    def __init__(
        self,
        listen: str,
        read: Read,
        *,
        rounds: int = DEFAULT_ROUNDS,
        classes: Sequence[str] | None = None,
        insecure: bool = False,
        history: History,
    ) -> None:
        host, port = split_address(listen)
        if not (insecure or is_loopback(host)):
            raise InputError(
                f"The dashboard has no login, so it will not listen on {listen}: use 127.0.0.1 "
                "with an SSH tunnel, or pass --insecure behind a proxy that has one."
            )
        self._page, self._insecure = empty_dashboard(), insecure
        self._feed = Feed(read, history, rounds, classes or ())
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host.strip("[]"), port), _Handler)
        except OSError as error:
            raise InputError(
                f"The dashboard cannot listen on {listen}: {error.strerror}. "
                "Choose another address with --listen."
            ) from error
        self.url = f"http://{host}:{self.server_port}/"

    def answer(self, host: str, target: str) -> tuple[HTTPStatus, str, str]:
        """The status, the media type and the body for a GET."""
        # A web site can point its own name at 127.0.0.1, and its scripts could then read this.
        if not (self._insecure or is_loopback(urlsplit(f"//{host}").hostname or "")):
            return HTTPStatus.FORBIDDEN, "text/plain", f"Open the dashboard as {self.url}"
        path, _, query = target.partition("?")
        if path == "/":
            return HTTPStatus.OK, "text/html", self._page
        if path == "/changes":
            asked = {key: values[-1] for key, values in parse_qs(query).items()}
            changes = self._feed.changes(int(asked.get("after", 0)), asked.get("mark"))
            return HTTPStatus.OK, "application/json", json.dumps(changes, separators=(",", ":"))
        return HTTPStatus.NOT_FOUND, "text/plain", "There is no such page."


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard
    timeout = 60

    def do_GET(self) -> None:
        try:
            status, kind, text = self.server.answer(self.headers.get("Host", ""), self.path)
        except ValueError:
            status, kind, text = HTTPStatus.BAD_REQUEST, "text/plain", "The request is malformed."
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with suppress(ConnectionError):  # A tab was closed.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        _log.debug(format, *args)
