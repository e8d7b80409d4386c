"""The `[reputation]` section."""

from pathlib import Path

from pydantic import Field, PositiveInt, SecretStr

from fedwarden.config.addresses import require_tls_of_url
from fedwarden.config.settings import Address, Location
from fedwarden_serving.settings import ServerSettings


class ReputationSettings(ServerSettings):
    """The reputation service, and the store of a detector that has no such service."""

    listen: Address = "127.0.0.1:50052"
    """Where to listen. Port 0 picks a free one."""
    connection_seconds: float = Field(default=60.0, ge=1, le=86_400)
    """How often callers reconnect, and so find new replicas. Calls under way are not cut."""
    sqlite_path: Location = Path("state/reputation.sqlite")
    """The store, unless `redis_url` is set."""
    redis_url: SecretStr | None = None
    """`redis://host:port/db`, `rediss://` for TLS, or `unix:///path`, with any credentials."""
    redis_password: SecretStr | None = None
    """Redis's password, exactly as it is. Best given as a variable."""
    redis_ca: Location | None = None
    """The authority behind Redis's certificate, if the system does not trust it already."""
    redis_cert: Location | None = None
    """A certificate to show to Redis, if it asks for one."""
    redis_key: Location | None = None
    """That certificate's key."""
    retention: PositiveInt | None = None
    """Keep only this many of a federation's latest history entries, besides the operators' actions.
    By default the history is kept whole."""

    def require_redis_tls(self) -> None:
        if self.redis_url:
            url = self.redis_url.get_secret_value()
            require_tls_of_url(url, "redis", insecure=self.insecure)
