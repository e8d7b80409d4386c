"""The store as it tells the operator of what is written to it.

Every review, ban and screening passes here, whichever stack or replica made it. An event is stored
in the same transaction as its cause, so neither a crash nor a lost race parts the two.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import structlog
from prometheus_client import Gauge

from fedwarden.stores import SqliteStore
from fedwarden.stores.records import Change
from fedwarden.stores.wrapper import StoreWrapper
from fedwarden.verdicts import Screening
from fedwarden_reputation.news import cause_of, news_of_change, news_of_screening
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


class Herald(StoreWrapper):
    """A `Store` that logs its events, shows them as metrics and sends them to any `receiver`."""

    store: "SqliteStore | RedisStore"

    def __init__(self, store: "SqliteStore | RedisStore", receiver: WebhookEndpoint | None) -> None:
        super().__init__(store)
        self._courier = receiver and WebhookSender("reputation", store, receiver)

    def commit(self, federation: str, change: Change) -> None:
        names = list(change.clients) if cause_of(change) else []
        before = self.store.read(federation, names, brief=True)
        events = list(news_of_change(federation, before, change))
        self.store.commit(federation, change, outgoing=self._bodies(events))
        _note(events)

    def record_screening(self, federation: str, client_id: str, screening: Screening) -> None:
        before = self.store.read(federation, [client_id], brief=True)
        events = list(news_of_screening(federation, before, client_id, screening))
        self.store.record_screening(federation, client_id, screening, outgoing=self._bodies(events))
        _note(events)

    def close(self) -> None:
        if self._courier:
            self._courier.close()
        self.store.close()

    def _bodies(self, events: Iterable[Event]) -> list[bytes]:
        return [event.encode() for event in events] if self._courier else []


def _note(events: Iterable[Event]) -> None:
    for event in events:
        _LAST_EVENT.labels(_federation_label(event.federation), event.kind).set_to_current_time()
        _log.info("news", type=event.kind.value, federation=event.federation, message=event.message)
