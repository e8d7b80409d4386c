"""The detector's metrics. They count what its store records, so a retry counts nothing."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence

import prometheus_client as prometheus
import structlog

from fedwarden.errors import FedwardenError
from fedwarden.stores import Store
from fedwarden.stores.data_loss import hold_reason
from fedwarden.stores.delegating import DelegatingStore
from fedwarden.stores.records import Change, Snapshot
from fedwarden.verdicts import Ruling, Screening, Standing
from fedwarden_serving.metrics import LabelValues

_REVIEWS = prometheus.Counter("fedwarden_reviews", "Rounds that were judged.", ["federation"])
_VERDICTS = prometheus.Counter(
    "fedwarden_verdicts",
    "Updates that were judged, by their first reason.",
    ["federation", "outcome", "reason"],
)
_SCREENINGS = prometheus.Counter(
    "fedwarden_screenings", "Embeddings that were judged.", ["federation", "outcome"]
)
_LAST_TIME = prometheus.Gauge(
    "fedwarden_last_review_timestamp_seconds", "When this replica last judged.", ["federation"]
)
_LAST_REJECTED = prometheus.Gauge(
    "fedwarden_last_review_rejected_ratio",
    "The share of updates that this replica's last review rejected.",
    ["federation"],
)
_LAST_TAKEOVER = prometheus.Gauge(
    "fedwarden_last_review_takeover",
    "1 if this replica's last review had the warning takeover.",
    ["federation"],
)
_CLIENTS = prometheus.Gauge(
    "fedwarden_clients", "Known clients, by their standing.", ["federation", "standing"]
)
_HELD = prometheus.Gauge(
    "fedwarden_store_held", "1 while the store lacks what a reader saw in it.", ["federation"]
)
_federation_label, _reason_label = LabelValues(1000), LabelValues(100)
_log = structlog.get_logger()


class ClientGauges:
    """A thread that sets each federation's gauges: its clients by standing, and its hold."""

    _PERIOD_SECONDS = 30
    _SLEEP_FACTOR = 50
    """It sleeps this many times as long as it computed, which bounds its share of a core."""

    def __init__(self, store: Store, federations: Iterable[str]) -> None:
        self._store = store
        self._federations: set[str] = set()
        self._changed, self._closed = threading.Event(), threading.Event()
        for name in federations:
            self.refresh(name)

    def refresh(self, federation: str) -> None:
        """Count this federation soon, and from now on."""
        if _federation_label(federation) == federation:
            self._federations.add(federation)
        self._changed.set()

    def start(self) -> None:
        threading.Thread(target=self._run, name="client-gauges", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._changed.set()

    def _run(self) -> None:
        while not self._closed.is_set():
            self._changed.clear()
            started = time.thread_time()
            for name in list(self._federations):
                try:
                    self._count(name)
                except FedwardenError as error:
                    _log.debug("client_count_failed", federation=name, cause=str(error))
            self._closed.wait(max(1, self._SLEEP_FACTOR * (time.thread_time() - started)))
            self._changed.wait(self._PERIOD_SECONDS)

    def _count(self, federation: str) -> None:
        _HELD.labels(federation).set(
            bool(hold_reason(federation, self._store.read(federation, [])))
        )
        counts: Counter[Standing] = Counter()
        page = [""]
        while not self._closed.is_set():
            if not (page := self._store.client_ids(federation, page[-1])):
                for standing in Standing:
                    _CLIENTS.labels(federation, standing).set(counts[standing])
                return
            counts.update(map(self._store.read(federation, page, brief=True).standing, page))


class CountingStore(DelegatingStore):
    """A `Store` that counts the rulings and screenings written through it."""

    def __init__(self, store: Store, gauges: ClientGauges) -> None:
        super().__init__(store)
        self._gauges = gauges

    def read(
        self,
        federation: str,
        client_ids: Sequence[str],
        request_id: str = "",
        *,
        brief: bool = False,
    ) -> Snapshot:
        snapshot = self.store.read(federation, client_ids, request_id, brief=brief)
        if hold_reason(federation, snapshot):
            self._gauges.refresh(federation)
        return snapshot

    def commit(self, federation: str, change: Change) -> None:
        self.store.commit(federation, change)
        self._gauges.refresh(federation)
        for entry in change.entries:
            if isinstance(entry.event, Ruling):
                _count_ruling(_federation_label(federation), entry.event, entry.time)

    def record_screening(self, federation: str, client_id: str, screening: Screening) -> None:
        self.store.record_screening(federation, client_id, screening)
        self._gauges.refresh(federation)
        _SCREENINGS.labels(_federation_label(federation), _outcome(screening.accepted)).inc()


def _count_ruling(federation: str, ruling: Ruling, when: float) -> None:
    kinds = Counter(
        (verdict.accepted, verdict.reasons[0].code if verdict.reasons else "none")
        for verdict in ruling.verdicts.values()
    )
    for (accepted, code), count in kinds.items():
        _VERDICTS.labels(federation, _outcome(accepted), _reason_label(code)).inc(count)
    rejected = sum(count for (accepted, _), count in kinds.items() if not accepted)
    _REVIEWS.labels(federation).inc()
    _LAST_REJECTED.labels(federation).set(rejected / max(1, kinds.total()))
    _LAST_TAKEOVER.labels(federation).set(any(each.code == "takeover" for each in ruling.warnings))
    _LAST_TIME.labels(federation).set(when)


def _outcome(accepted: bool) -> str:
    return "accepted" if accepted else "rejected"
