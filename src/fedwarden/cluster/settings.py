"""The tables that say where a round's updates lie, and where its arithmetic runs."""

import re
from typing import Self

from pydantic import Field, SecretStr, field_validator, model_validator

from fedwarden.cluster.bucket import Bucket, check_key, folder_of
from fedwarden.config.addresses import require_tls_of_url
from fedwarden.config.settings import Address, Section


class StorageSettings(Section):
    """An S3-compatible bucket."""

    bucket: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{1,254}$")
    """The bucket's name. It must exist."""
    prefix: str = "fedwarden"
    """The folder in it, which has one folder for each federation."""
    endpoint: str | None = None
    """The server, such as `https://s3.example.org`. By default `AWS_ENDPOINT_URL_S3` or
    `AWS_ENDPOINT_URL`, or else Amazon's. Beyond loopback, `http://` needs `insecure`."""
    region: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$")
    """The bucket's region. By default `AWS_REGION`, or else `us-east-1`."""
    access_key_id: str | None = Field(None, pattern=r"^[!-~]+$")
    """By default, each process has its own: `AWS_ACCESS_KEY_ID`, or its machine's role."""
    secret_access_key: SecretStr | None = None
    """That key's secret. Best given as a variable."""
    request_seconds: float = Field(30.0, gt=0, le=86_400)
    """How long one request, of up to 8 MiB, may take."""

    @field_validator("prefix")
    @classmethod
    def _plain_prefix(cls, prefix: str) -> str:
        check_key(prefix := prefix.strip("/"))
        return prefix

    @field_validator("endpoint")
    @classmethod
    def _plain_endpoint(cls, endpoint: str | None) -> str | None:
        host = r"([A-Za-z0-9._-]+|\[[0-9A-Fa-f:]+\])(:(?P<port>[0-9]{1,5}))?"
        found = re.fullmatch(rf"https?://{host}(/[A-Za-z0-9._/-]*)?", endpoint or "")
        if endpoint is not None and not (found and int(found["port"] or 0) < 2**16):
            raise ValueError("it must look like 'https://host:port', with no password")
        return endpoint

    @model_validator(mode="after")
    def _whole_key(self) -> Self:
        if bool(self.access_key_id) != bool(self.secret_access_key):
            raise ValueError("give both access_key_id and secret_access_key, or neither")
        return self

    def require_tls(self, *, insecure: bool) -> None:
        require_tls_of_url(self.endpoint or "", "http", insecure=insecure)

    def of(self, federation: str) -> Bucket:
        return Bucket(
            self.bucket,
            f"{self.prefix}/{folder_of(federation)}",
            self.endpoint,
            self.region,
            self.access_key_id,
            self.secret_access_key.get_secret_value() if self.secret_access_key else None,
            self.request_seconds,
        )


class RaySettings(Section):
    """A Ray cluster whose nodes have this release of fedwarden, and can read the bucket."""

    address: Address
    """The head's client server, usually on port 10001."""
    task_bytes: int = Field(2**28, ge=2**16)
    """About how much of the updates one task reads, and holds in memory."""
    task_seconds: float = Field(120.0, gt=0, le=1e9)
    """How long to wait for the next task to end, before the round holds and tries again."""
