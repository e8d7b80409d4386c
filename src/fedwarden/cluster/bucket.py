"""A federation's folder in S3-compatible storage."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedwarden.errors import InputError, UnavailableError, needs_extra

if TYPE_CHECKING:
    from obstore.store import S3Store

_WORD = r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,99}"
_KEY = re.compile(rf"{_WORD}(/{_WORD}){{0,7}}")
_RETRY_SECONDS = 5.0
"""For how long a failed request is repeated. The caller waits out more, where people can see it."""
_BACKOFF_SECONDS = 0.25, 1.0
_PROBE = "versioning-probe"
_PART_BYTES = 2**23
"""The most that one request carries, so that its time limit can suit objects of any size."""


class StorageError(UnavailableError):
    """A disk or a bucket cannot be used now. Nothing that was stored before is harmed."""


def check_key(key: str) -> None:
    """A key is plain words between slashes, which can name neither a host nor a parent folder."""
    if not _KEY.fullmatch(key):
        raise InputError(
            f"{key!r:.200} is not a key: give up to 8 words of letters, digits, '.', '_' and '-' "
            "between slashes, and no URL."
        )


def folder_of(federation: str) -> str:
    """A federation's name is any text, so only a plain one stands in a key as it is."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", federation):
        return federation
    return f"sha256.{hashlib.sha256(federation.encode()).hexdigest()}"


@dataclass(frozen=True)
class Bucket:
    """The objects under `prefix`. Reading a missing one is a `FileNotFoundError`.

    It holds no connection, so it can be sent to another process. What is None there comes from
    that process's `AWS_*` variables or its machine's role.
    """

    name: str
    prefix: str
    endpoint: str | None = None
    region: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = field(default=None, repr=False)
    request_seconds: float = 30.0

    def __post_init__(self) -> None:
        with needs_extra("s3"):
            import obstore  # noqa: F401

    def where(self, key: str = "") -> str:
        """The object's URL, for messages."""
        return f"s3://{self.name}/{self.prefix}/{key}".removesuffix("/")

    def names(self, folder: str) -> list[str]:
        with self._request("list", folder) as store:
            batches = store.list(f"{folder}/")
            return [each["path"].removeprefix(f"{folder}/") for some in batches for each in some]

    def size(self, key: str) -> int:
        with self._request("read", key) as store:
            return store.head(key)["size"]

    def exists(self, key: str) -> bool:
        try:
            self.size(key)
        except FileNotFoundError:
            return False
        return True

    def read(self, key: str, most: int | None = None) -> bytes:
        """The object, or at most that many bytes from its start."""
        size = self.size(key)
        return bytes(self.ranges(key, [(0, size if most is None else min(size, most))])[0])

    def ranges(self, key: str, ranges: Sequence[tuple[int, int]]) -> list[memoryview]:
        """The bytes from each start to its stop, fetched in parallel."""
        cuts = [
            [(at, min(at + _PART_BYTES, stop)) for at in range(start, stop, _PART_BYTES)]
            for start, stop in ranges
        ]
        fetched: dict[tuple[int, int], Any] = {}
        # The library joins adjacent parts into one request, so even and odd ones take turns.
        for turn in range(2):
            if parts := [part for cut in cuts for part in cut[turn::2]]:
                fetched.update(zip(parts, self._fetch(key, parts), strict=True))
        found = ([fetched[part] for part in cut] for cut in cuts)
        return [memoryview(parts[0] if len(parts) == 1 else b"".join(parts)) for parts in found]

    def _fetch(self, key: str, parts: list[tuple[int, int]]) -> Sequence[Any]:
        starts, ends = zip(*parts, strict=True)
        try:
            with self._request("read", key) as store:
                return store.get_ranges(key, starts=starts, ends=ends, coalesce=0)
        except StorageError as error:
            # A range that starts past the object's end has no error type of its own.
            if self.size(key) < max(ends):
                raise ValueError("it is cut short") from error
            raise

    def write(self, key: str, content: bytes | Path) -> None:
        """Store bytes or a file. A reader sees the old content or the new, never a mixture."""
        with self._request("write", key) as store:
            store.put(key, content, chunk_size=_PART_BYTES, max_concurrency=2)

    def move(self, key: str, target: str) -> None:
        self.write(target, self.read(key))  # S3 copies no more than 5 GB by itself.
        self.remove([key])

    def remove(self, keys: Sequence[str]) -> None:
        """It is no error if some are gone already."""
        if keys:
            with self._request("remove", keys[0]) as store:
                store.delete(keys)

    def keeps_versions(self) -> bool:
        """Whether a removed object stays, as S3 says of a small one that is written to ask it."""
        with self._request("write", _PROBE) as store:
            version = store.put(_PROBE, b"")["version"]
        self.remove([_PROBE])
        return version not in (None, "", "null")  # Suspended versioning answers "null".

    @contextmanager
    def _request(self, verb: str, key: str) -> Iterator["S3Store"]:
        check_key(key)
        # Only the package's own import waits for another thread that is still importing it.
        import obstore  # noqa: F401
        from obstore.exceptions import BaseError

        try:
            yield _client(self)
        except FileNotFoundError as error:
            if verb != "read":
                raise StorageError(f"There is no bucket {self.name!r}: create it.") from error
            raise FileNotFoundError("there is no such object") from error
        except BaseException as error:
            # The library panics on what a header cannot hold, such as a key with a line break.
            if not isinstance(error, BaseError) and type(error).__name__ != "PanicException":
                raise
            cause = " ".join(str(error).partition("\n\n")[0].split())
            raise StorageError(f"Cannot {verb} {self.where(key)}: {cause:.500}") from error


@lru_cache(64)
def _client(bucket: Bucket) -> "S3Store":
    from obstore.store import S3Store

    # The library fills each key that is left out from its variable, and prefers S3's own endpoint.
    given: dict[str, Any] = {"region": bucket.region} if bucket.region else {}
    if bucket.endpoint:
        given |= {"endpoint": bucket.endpoint, "aws_endpoint_url_s3": bucket.endpoint}
    if bucket.access_key_id:
        # Given as plain keys, they would be sent with the AWS_SESSION_TOKEN of another identity.
        key = {"access_key_id": bucket.access_key_id, "secret_access_key": bucket.secret_access_key}
        given |= {
            "credential_provider": lambda: {**key, "token": None, "expires_at": None},
            "skip_signature": False,
        }
    shortest, longest = (timedelta(seconds=seconds) for seconds in _BACKOFF_SECONDS)
    limit = timedelta(seconds=bucket.request_seconds)
    return S3Store(
        bucket.name,
        prefix=bucket.prefix,
        client_options={"timeout": limit, "allow_http": str(bucket.endpoint).startswith("http:")},
        retry_config={
            "backoff": {"init_backoff": shortest, "max_backoff": longest},
            "max_retries": 100,
            "retry_timeout": min(limit, timedelta(seconds=_RETRY_SECONDS)),
        },
        **given,
    )
