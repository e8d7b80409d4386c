"""What the servers share: identity, limits, health, logs and a graceful stop."""

from fedwarden_serving.calls import allow
from fedwarden_serving.identity import Caller, Role
from fedwarden_serving.server import Server, Service, run
from fedwarden_serving.settings import Limits, ServerSettings

__all__ = ["Caller", "Limits", "Role", "Server", "ServerSettings", "Service", "allow", "run"]
