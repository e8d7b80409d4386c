"""A webhook's receiver on loopback, which checks signatures with the standard's own library."""

import base64
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.ports import free_address
from standardwebhooks import Webhook

from fedwarden.config.addresses import split_address
from fedwarden_serving.webhook_endpoint import WebhookEndpoint, WebhookSettings
from support.waiting import wait_until

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
PATH = "/hooks/token-in-the-path?team=ops"


class Inbox:
    """It is down outside its `with` block. `answer(event)` gives a status and any headers."""

    def __init__(self, answer=lambda event: (204, {}), tls=None):
        self.address, self.answer, self._tls = free_address(), answer, tls
        self.url = f"http{'s' * bool(tls)}://{self.address}{PATH}"
        self.attempts, self.events = [], []

    def settings(self, **changes):
        return {"url": self.url, "secret": SECRET} | changes

    def receiver(self, **changes):
        return WebhookEndpoint(WebhookSettings(**self.settings(**changes)))

    def wait_for(self, kind, count=1):
        """The data of the events of that type, once there are so many."""
        wait_until(lambda: len(self.of(kind)) >= count)
        return self.of(kind)

    def of(self, kind):
        return [event["data"] for event in self.events if event["type"] == kind]

    def __enter__(self):
        inbox = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                event = Webhook(SECRET).verify(body, dict(self.headers))
                assert (self.path, self.headers["webhook-id"]) == (PATH, event["id"])
                inbox.attempts.append(event)
                status, headers = inbox.answer(event)
                if status < 300:
                    inbox.events.append(event)
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()

        self._server = ThreadingHTTPServer(split_address(self.address), Handler)
        if self._tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self._tls.cert, self._tls.key)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
