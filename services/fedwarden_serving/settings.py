"""The settings that every server has."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from fedwarden.cluster.bucket import Bucket
from fedwarden.cluster.settings import RaySettings, StorageSettings
from fedwarden.config.settings import Address, Location, Section, TLSSettings
from fedwarden.numerics.executors import Executor
from fedwarden.updates import MAX_ID_BYTES, MAX_UPDATES, check_id
from fedwarden.v1.tensor_pb2 import Manifest
from fedwarden.wire.tensors import MAX_MODEL_BYTES, MAX_TENSORS, PayloadLayout, check_limit


class Limits(Section):
    """What a server accepts. A refusal names the limit."""

    max_model_bytes: PositiveInt = MAX_MODEL_BYTES
    """The size of one model or update."""
    max_tensors: PositiveInt = MAX_TENSORS
    """The tensors of one model or update."""
    max_updates: PositiveInt = MAX_UPDATES
    """The updates of one round. Rules that compare every pair need memory for their square."""
    max_id_bytes: int = Field(default=MAX_ID_BYTES, ge=64, le=MAX_ID_BYTES)
    """The UTF-8 length of a client id, a request id or a federation's name."""
    max_commit_bytes: PositiveInt = 2**30
    """One write to the reputation store: a round's verdicts, or an import."""
    max_concurrent_calls: PositiveInt = 20_000
    """Calls and streams open at once, over all callers."""
    max_calls_per_caller: PositiveInt = 128
    """Calls and streams open at once for one caller."""
    max_calls_per_second: PositiveInt = 2000
    """Calls that one caller may start in a second."""
    stream_window_bytes: int = Field(default=2**19, ge=2**16, le=2**30)
    """How far one stream may run ahead of the server, in memory. Raise it for fast, far links."""
    stream_idle_seconds: PositiveFloat = 60.0
    """How long a caller may take to send, or to accept, its next message."""

    def layout(self, manifest: Manifest) -> PayloadLayout:
        """Check a manifest against the limits."""
        return PayloadLayout.of(
            manifest, max_model_bytes=self.max_model_bytes, max_tensors=self.max_tensors
        )

    def checked_id(self, name: str, kind: str = "client id") -> str:
        """Return `name`, if it is a valid id."""
        size = len(name.encode())
        check_limit(f"The length of a {kind}", size, "max_id_bytes", self.max_id_bytes)
        check_id(name, kind)
        return name


class EnrolmentSettings(Section):
    """How sites join by invitation."""

    address: Address | None = None
    """The address that sites dial, which each invitation holds."""
    dir: Location = Path("certs/sites")
    """The folder of the invitations, and of the authority that signs the sites' certificates."""
    certificate_days: float = Field(default=365.0, gt=0, le=3650)
    """How long a site's certificate is valid. The site renews it after a third of that."""


class ServerSettings(Section):
    """The base of each service's section, which gives `listen` its default."""

    listen: Address
    """Where to listen. Port 0 picks a free one."""
    health_listen: Address | None = None
    """A second address that serves only health checks, without TLS, for probes."""
    metrics_listen: Address | None = None
    """An address that serves Prometheus metrics at `/metrics`, over plain HTTP."""
    address_file: Location | None = None
    """A file that holds the bound address for as long as the server listens."""
    tls: TLSSettings | None = None
    """Mutual TLS, for this server and for the calls that it makes."""
    revocation_list: Location | None = None
    """The list of [revoked certificates](../how-to/tls.md#revoke-a-certificate). By default,
    `ca.crl` beside `tls.ca`."""
    insecure: bool = False
    """Allow connections beyond loopback without TLS: listening, and dialling another service,
    Redis, a bucket or Ray. Without `tls`, anyone who connects can then do anything."""
    stop_seconds: NonNegativeFloat = 20.0
    """How long calls under way may go on after SIGTERM."""
    connection_seconds: float = Field(default=600.0, ge=1, le=86_400)
    """How often callers reconnect, and so find new replicas. Calls under way are not cut."""
    limits: Limits = Field(default_factory=Limits)
    """What the server accepts."""


class RoundSettings(ServerSettings):
    """The base of the two services that read a round's updates."""

    storage: StorageSettings | None = None
    """A [bucket](../how-to/scaling.md) for updates and checkpoints, the same for both services."""
    engine: Literal["local", "compiled", "ray"] = "local"
    """The passes over the updates run on this process's cores, or on Ray for those in the bucket.
    With `"local"`, a detector uses the [compiled kernel](../how-to/scaling.md#speed-up-one-machine)
    if it is installed. With `"compiled"`, either service loads it at the start, or fails."""
    ray: RaySettings | None = None
    """The cluster for `engine = "ray"`."""

    @model_validator(mode="after")
    def _check_engine(self) -> Self:
        if self.engine == "ray" and not (self.ray and self.storage):
            raise ValueError(
                'engine = "ray" needs ray.address, and a storage for its tasks to read'
            )
        return self

    @model_validator(mode="after")
    def _check_storage(self) -> Self:
        if self.storage:
            self.storage.require_tls(insecure=self.insecure)
        return self

    def bucket(self, federation: str) -> Bucket | None:
        return self.storage.of(federation) if self.storage else None

    def executor(self) -> Executor | None:
        """None is the library's own."""
        if self.engine == "compiled":
            from fedwarden.numerics.compiled import Compiled

            return Compiled()
        if self.engine == "local" or self.ray is None:
            return None
        from fedwarden.cluster.ray import RayExecutor

        return RayExecutor(
            self.ray.address, self.ray.task_bytes, self.ray.task_seconds, self.insecure
        )

    def hang_up(self) -> None:
        """End the engine's work under way."""
        if self.engine == "ray":
            from fedwarden.cluster.ray import RayConnection

            RayConnection.disconnect()
