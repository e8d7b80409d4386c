"""Putting services together in one process. No service imports another, so it is done here."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from typing import TYPE_CHECKING

import structlog

from fedwarden.config.addresses import split_address
from fedwarden.config.settings import tls_of
from fedwarden.stores import Store
from fedwarden.stores.remote import RemoteStore
from fedwarden_detector.service import detector_services
from fedwarden_detector.settings import DetectorSettings
from fedwarden_reputation import service as reputation_server
from fedwarden_reputation.settings import ReputationSettings
from fedwarden_serving import Server
from fedwarden_serving.health import HealthProbe
from fedwarden_serving.webhook_endpoint import WebhookEndpoint

if TYPE_CHECKING:
    from fedwarden_aggregator.settings import AggregatorSettings

# Short, so that the detector's caller hears the cause and repeats the call itself.
_STORE_TIMEOUT = 10


@asynccontextmanager
async def serve_detector(
    settings: DetectorSettings,
    embedded: ReputationSettings | None = None,
    webhook: WebhookEndpoint | None = None,
) -> AsyncIterator[Server]:
    """The detector, with the reputation RPCs beside its own so that operators need one address.

    Where `settings` names no reputation service, `embedded` describes its store, whose events go
    to the `webhook`.
    """
    with ExitStack() as stack:
        store: Store
        probe = None
        if settings.reputation:
            tls = tls_of(settings.tls)
            store = RemoteStore(
                settings.reputation, tls=tls, insecure=settings.insecure, timeout=_STORE_TIMEOUT
            )
            probe = stack.enter_context(closing(HealthProbe(settings.reputation, tls)))
        else:
            store = reputation_server.open_store(embedded or ReputationSettings(), webhook)
        stack.callback(store.close)
        services = [
            *stack.enter_context(detector_services(settings, store, probe)),
            reputation_server.reputation_service(
                store, settings.limits, local=probe is None, federations=settings.federations
            ),
        ]
        async with Server("detector", settings, services) as server:
            yield server


@asynccontextmanager
async def serve_all(
    aggregator: "AggregatorSettings",
    detector: DetectorSettings,
    reputation: ReputationSettings,
    webhook: WebhookEndpoint | None = None,
) -> AsyncIterator[Server]:
    """The three services. An address that the settings leave out is the one that was bound."""
    from fedwarden_aggregator.service import serve as serve_aggregator

    if aggregator.secure_aggregation:
        structlog.get_logger().warning(
            "one_party_holds_both_shares",
            advice="Secure aggregation hides nothing from this process. Use it only to rehearse.",
        )
    async with reputation_server.serve(reputation, webhook) as first:
        if detector.reputation is None:
            detector = detector.model_copy(update={"reputation": _local_address(first)})
        async with serve_detector(detector) as second:
            if "detector" not in aggregator.model_fields_set:
                aggregator = aggregator.model_copy(update={"detector": _local_address(second)})
            async with serve_aggregator(aggregator, webhook) as third:
                yield third


def _local_address(server: Server) -> str:
    host, port = split_address(server.address)
    return f"localhost:{port}" if host in ("0.0.0.0", "[::]") else server.address
