"""Starting the reputation service."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, closing

import structlog

from fedwarden.stores import SqliteStore, Store
from fedwarden.stores.delegating import DelegatingStore
from fedwarden.stores.rollback_detector import RollbackDetector
from fedwarden.v1 import reputation_pb2
from fedwarden_reputation.notifying_store import NotifyingStore
from fedwarden_reputation.servicer import ReputationServicer
from fedwarden_reputation.settings import ReputationSettings
from fedwarden_serving import Limits, Server, Service
from fedwarden_serving.webhook_endpoint import WebhookEndpoint

_log = structlog.get_logger()


def open_store(settings: ReputationSettings, endpoint: WebhookEndpoint | None = None) -> Store:
    """Redis if it is configured, and otherwise SQLite. Its events go to the `endpoint`."""
    if settings.redis_url is None:
        _log.info("store", place=str(settings.sqlite_path))
        file = SqliteStore(settings.sqlite_path, retention=settings.retention)
        return RollbackDetector(NotifyingStore(file, endpoint))
    from fedwarden_reputation.redis_store import RedisStore

    settings.require_redis_tls()
    store = RedisStore(
        settings.redis_url.get_secret_value(),
        password=settings.redis_password.get_secret_value() if settings.redis_password else None,
        ca=settings.redis_ca,
        cert=settings.redis_cert,
        key=settings.redis_key,
        retention=settings.retention,
    )
    _log.info("store", place=store.name)
    return RollbackDetector(NotifyingStore(store, endpoint))


def reputation_service(
    store: Store, limits: Limits, *, local: bool = True, federations: Collection[str] = ()
) -> Service:
    """The RPCs over a store. With a `local` one, the server is ready only while it can be used.

    `federations` names the only federations to answer for, where a detector knows them.
    """
    return Service(
        reputation_pb2.DESCRIPTOR.services_by_name["ReputationService"],
        ReputationServicer(store, limits, federations),
        check=_check_of(store) if local else None,
    )


def _check_of(store: Store) -> Callable[[], object]:
    """A federation on hold leaves the service ready, since the restore goes through it."""
    while isinstance(store, DelegatingStore):
        store = store.store
    return getattr(store, "check", lambda: store.read("", []))


@asynccontextmanager
async def serve(
    settings: ReputationSettings, endpoint: WebhookEndpoint | None = None
) -> AsyncIterator[Server]:
    with closing(open_store(settings, endpoint)) as store:
        services = [reputation_service(store, settings.limits)]
        async with Server("reputation", settings, services) as server:
            yield server
