"""Where Redis is. No message quotes the URL, which may hold a password."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fedwarden.errors import InputError, needs_extra

with needs_extra("reputation"):
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

_FORM = (
    "The Redis URL must look like redis://host:port/db, rediss://host:port/db or unix:///path. "
    "Percent-encode a password in it, or give it as redis_password."
)


class RedisEndpoint:
    """A URL and its credentials, checked without connecting."""

    def __init__(
        self, url: str, password: str | None, ca: Path | None, cert: Path | None, key: Path | None
    ) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            raise InputError(_FORM) from None
        # With an @, a part of the password would be taken for the host. And redis-py takes any
        # database that is not a number for database 0, which may be another deployment's.
        path = r"[^@]+" if parts.scheme == "unix" else r"/?\d*/?"
        if "@" in parts.query + parts.fragment or not re.fullmatch(path, parts.path):
            raise InputError(_FORM)
        self._url = url
        self._options: dict[str, Any] = {"password": password}
        if parts.scheme != "unix":
            self._options["socket_keepalive"] = True
        if parts.scheme == "rediss":
            self._options |= {"ssl_ca_certs": ca, "ssl_certfile": cert, "ssl_keyfile": key}
            self._options["ssl_check_hostname"] = True
        elif ca or cert or key:
            raise InputError("TLS files for Redis need a rediss:// URL.")
        where = parts.path if parts.scheme == "unix" else parts.netloc.rpartition("@")[2]
        self.name = f"Redis at {where}"

    def client(self, timeout: float) -> Any:
        """It connects on first use, and waits this many seconds for each answer."""
        try:
            client = redis.Redis.from_url(
                self._url,
                socket_connect_timeout=min(5, timeout),
                socket_timeout=timeout,
                # Only the caller can tell whether a commit whose answer was lost needs repeating.
                retry=Retry(NoBackoff(), 0),
                **self._options,
            )
        except ValueError:
            raise InputError(_FORM) from None
        pool = client.connection_pool
        try:
            # redis-py would find an unknown option only as it connects, and then each time.
            pool.connection_class(**pool.connection_kwargs)
        except (TypeError, redis.RedisError) as error:
            raise InputError(f"The Redis URL has an option that cannot be used: {error}") from None
        if pool.connection_kwargs.get("decode_responses"):
            raise InputError("The Redis URL may not set decode_responses: the records are bytes.")
        return client
