"""The `[webhook]` section, and one signed request to the address that it names.

The signature is that of Standard Webhooks 1.0. `http.client` follows no redirect and uses no
proxy, so nothing is ever sent elsewhere.
"""

import base64
import hmac
import math
import re
import ssl
import time
from contextlib import closing
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from http.client import HTTPConnection, HTTPSConnection
from typing import Self
from urllib.parse import SplitResult, urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from fedwarden.config.addresses import is_loopback
from fedwarden.config.settings import Location, Section
from fedwarden.errors import InputError, UnavailableError

_LEAST_KEY_BYTES = 24
_LONGEST_WAIT_SECONDS = 86_400.0
"""The longest pause in the standard's schedule. A receiver cannot ask for more."""


class WebhookSettings(Section):
    """Where events are sent."""

    url: SecretStr | None = None
    """The `https://` address that gets each event. Without it, none is kept or sent."""
    secret: SecretStr | None = None
    """The signing key: base64 of 24 bytes or more, with or without `whsec_`. Best given as a
    variable."""
    ca: Location | None = None
    """The authority behind the receiver's certificate, in place of the system's."""
    insecure: bool = False
    """Allow an `http://` address beyond loopback. Anyone on the way can then read the events."""
    timeout_seconds: float = Field(15.0, gt=0, le=600)
    """How long the receiver may be silent in one attempt."""
    keep_hours: float = Field(72.0, gt=0, le=1e6)
    """How long an event is retried before it is dropped."""
    hold_seconds: float = Field(60.0, ge=0, le=1e9)
    """How long a round must be held or stalled before the aggregator says so."""

    @field_validator("url")
    @classmethod
    def _usable_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None:
            _split(url)
        return url

    @field_validator("secret")
    @classmethod
    def _usable_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is not None:
            _key(secret)
        return secret

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.url is None) != (self.secret is None):
            raise ValueError("give both url and secret, which `openssl rand -base64 32` can make")
        if self.url and (place := _split(self.url)).scheme == "http":
            if self.ca:
                raise ValueError("ca needs a url that begins with https://")
            if not (self.insecure or is_loopback(place.hostname or "")):
                raise ValueError("beyond loopback, use https:// or set insecure = true")
        return self


def _split(url: SecretStr) -> SplitResult:
    """No message quotes the address, whose path is often a password."""
    text = url.get_secret_value().strip()
    try:
        place = urlsplit(text)
        usable = place.scheme in ("http", "https") and place.port != 0
        usable &= bool((place.hostname or "").encode("idna"))
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-~]+", text):
        raise ValueError("it must look like https://host/path, in ASCII and without spaces")
    if place.username is not None:
        raise ValueError("it may hold no user or password: the signature proves the sender")
    return place


def _key(secret: SecretStr) -> bytes:
    text = "".join(secret.get_secret_value().split()).removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < _LEAST_KEY_BYTES:
        raise ValueError(
            f"it must be base64 of at least {_LEAST_KEY_BYTES} bytes, "
            "as `openssl rand -base64 32` prints"
        )
    return key


def retry_after_seconds(header: str, now: float) -> float:
    """The wait that `Retry-After` asks for, as seconds or as a date. 0 if it is neither."""
    try:
        date = parsedate_tz(header)
        seconds = mktime_tz(date) - now if date else int(header)
    except (ValueError, OverflowError):
        return 0
    return max(0, min(seconds, _LONGEST_WAIT_SECONDS))


class WebhookEndpoint:
    """The configured address. It sends nothing while its receiver has asked for nothing."""

    def __init__(self, settings: WebhookSettings) -> None:
        if settings.url is None or settings.secret is None:
            raise InputError("A webhook needs webhook.url and webhook.secret.")
        self.settings = settings
        self._place, self._key = _split(settings.url), _key(settings.secret)
        self.host = self._place.netloc
        """All of the address that may be shown."""
        self._silent_until, self._why_silent = -math.inf, ""
        try:
            secure = self._place.scheme == "https"
            self._tls = ssl.create_default_context(cafile=settings.ca) if secure else None
        except OSError as error:
            raise InputError(f"Cannot use webhook.ca, {settings.ca}: {error}.") from error

    def post(self, event_id: str, body: bytes) -> int:
        """The answer's status. Raises `OSError` or `HTTPException` if there is none.

        After 410 Gone, and for as long as `Retry-After` says, it raises `UnavailableError`.
        """
        if time.monotonic() < self._silent_until:
            raise UnavailableError(f"{self.host} {self._why_silent}")
        now, timeout = str(int(time.time())), self.settings.timeout_seconds
        signature = hmac.digest(self._key, f"{event_id}.{now}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "user-agent": "fedwarden",
            "webhook-id": event_id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        target = (self._place.path or "/") + f"?{self._place.query}" * bool(self._place.query)
        connection = (
            HTTPSConnection(self.host, timeout=timeout, context=self._tls)
            if self._tls
            else HTTPConnection(self.host, timeout=timeout)
        )
        with closing(connection):
            connection.request("POST", target, body, headers)
            with connection.getresponse() as response:
                self._heed(response.status, response.getheader("retry-after", ""))
                return response.status

    def _heed(self, status: int, retry_after: str) -> None:
        if status == HTTPStatus.GONE:
            self._why_silent = (
                "answered 410 Gone, so it gets no more events. They wait for keep_hours: "
                "correct webhook.url, and restart the service."
            )
            self._silent_until = math.inf
        elif status // 100 != 2 and (seconds := retry_after_seconds(retry_after, time.time())):
            self._why_silent = f"asked, by Retry-After, for a pause of {seconds:.0f} s."
            self._silent_until = max(self._silent_until, time.monotonic() + seconds)
