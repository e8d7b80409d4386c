"""A store that notifies the operator of exclusions, readmissions, backdoors and holds.

Every review, ban and screening passes here, whichever stack or replica made it. An event is stored
in the same transaction as its cause, so a crash or a lost race cannot separate them.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import structlog
from prometheus_client import Gauge

from fedwarden.stores import SqliteStore
from fedwarden.stores.delegating import DelegatingStore
from fedwarden.stores.records import Change
from fedwarden.verdicts import Screening
from fedwarden_reputation.events import (
    cause_of,
    events_of_change,
    events_of_screening,
    events_withheld,
)
from fedwarden_reputation.screen_event_limiter import ScreenEventLimiter
from fedwarden_serving.events import Event
from fedwarden_serving.metrics import LabelValues
from fedwarden_serving.webhook import WebhookSender
from fedwarden_serving.webhook_endpoint import WebhookEndpoint

if TYPE_CHECKING:
    from fedwarden_reputation.redis_store import RedisStore

# A time and not a counter, whose first step Prometheus could not tell from its start.
_LAST_EVENT = Gauge(
    "fedwarden_last_event_timestamp_seconds",
    "When this replica last stored such an event.",
    ["federation", "type"],
)
_federation_label = LabelValues(1000)
_log = structlog.get_logger()


class NotifyingStore(DelegatingStore):
    """A `Store` that logs its events, shows them as metrics and posts them to any `endpoint`."""

    store: "SqliteStore | RedisStore"

    def __init__(self, store: "SqliteStore | RedisStore", endpoint: WebhookEndpoint | None) -> None:
        super().__init__(store)
        self.limiter = ScreenEventLimiter()
        self._sender = endpoint and WebhookSender("reputation", store, endpoint)

    def commit(self, federation: str, change: Change) -> None:
        names = list(change.clients) if cause_of(change) else []
        ended = self.limiter.ended(federation)
        before = self.store.read(federation, list(dict.fromkeys([*names, *ended])), brief=True)
        events = [
            *events_withheld(federation, before, ended),
            *events_of_change(federation, before, change),
        ]
        self.store.commit(federation, change, outgoing=self._bodies(events))
        for name in ended:
            self.limiter.forget(federation, name)
        self._report(events)

    def record_screening(self, federation: str, client_id: str, screening: Screening) -> None:
        before = self.store.read(federation, [client_id], brief=True)
        changes = events_of_screening(federation, before, client_id, screening)
        events = list(filter(self.limiter.allows, changes))
        self.store.record_screening(federation, client_id, screening, outgoing=self._bodies(events))
        self._report(events)

    def close(self) -> None:
        if self._sender:
            self._sender.close()
        self.store.close()

    def _bodies(self, events: Iterable[Event]) -> list[bytes]:
        return [event.encode() for event in events] if self._sender else []

    def _report(self, events: Iterable[Event]) -> None:
        for event in events:
            self.limiter.record(event)
            name, kind = event.federation, event.kind
            _LAST_EVENT.labels(_federation_label(name), kind).set_to_current_time()
            _log.info("news", type=kind.value, federation=name, message=event.message)
