"""The rounds, as Prometheus metrics."""

import math
from collections.abc import Iterator

from prometheus_client import Counter, Gauge, Histogram

from fedwarden.wire.progress import Phase, Status


def _gauge(name: str, description: str, *labels: str) -> Gauge:
    return Gauge(f"fedwarden_{name}", description, ["federation", *labels])


_FINISHED = _gauge("rounds_finished", "Rounds that have finished.")
_PLANNED = _gauge("rounds_planned", "Rounds that are to run.")
_PROGRESS = _gauge(
    "round_progress_timestamp_seconds", "When a round last finished, or the aggregator started."
)
_DEADLINE = _gauge("round_deadline_seconds", "The setting deadline_seconds.")
_PHASE = _gauge("round_phase", "1 for the current phase.", "phase")
_HELD_UP = _gauge("round_held_up", "1 while a failure or a lost quorum holds the rounds up.")
_UPDATES = _gauge("last_round_updates", "The updates of the last finished round.", "outcome")
_WORKERS = _gauge("workers", "Workers, by how far they have come in the open round.", "state")
_ACCURACY = _gauge("model_accuracy", "The model's accuracy on the test set, from 0 to 1.")
_MODEL = _gauge(
    "model_metric", "The detector's figure, or the median of the sites'.", "source", "metric"
)
_SITE = _gauge("site_metric", "A figure that one site claims.", "source", "client", "metric")
_BEST = _gauge("best_round", "The round whose model is the best by this metric.", "metric")
_DURATION = Histogram(
    "fedwarden_round_duration_seconds",
    "From a round's opening, or its resumption, to its checkpoint.",
    ["federation"],
    buckets=(0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000, 10_000),
)
_LATE = Counter("fedwarden_late_updates", "Updates that missed their round.", ["federation"])
_shown: dict[str, set[tuple[Gauge, tuple[str, ...]]]] = {}
"""Each federation's series of metrics. Like the gauges, they belong to the process."""


class RoundMetrics:
    """One federation's series."""

    def __init__(self, federation: str, deadline_seconds: float) -> None:
        self._name = federation
        self.late_updates = _LATE.labels(federation)
        _DEADLINE.labels(federation).set(deadline_seconds)
        _PROGRESS.labels(federation).set_to_current_time()

    def round_finished(self, seconds: float) -> None:
        _DURATION.labels(self._name).observe(seconds)
        _PROGRESS.labels(self._name).set_to_current_time()

    def show(self, status: Status) -> None:
        """These come from the journal, so a restart does not reset them."""
        name = self._name
        _FINISHED.labels(name).set(status.finished_rounds)
        early = status.phase is Phase.FINISHED and status.finished_rounds < status.total_rounds
        _PLANNED.labels(name).set(status.finished_rounds if early else status.total_rounds)
        _HELD_UP.labels(name).set(bool(status.problem))
        for phase in Phase:
            _PHASE.labels(name, phase).set(phase is status.phase)
        _WORKERS.labels(name, "joined").set(status.members)
        _WORKERS.labels(name, "connected").set(status.connected)
        _WORKERS.labels(name, "selected").set(status.selected)
        _WORKERS.labels(name, "received").set(status.received)
        for last in status.history[-1:]:
            _UPDATES.labels(name, "accepted").set(last.accepted)
            _UPDATES.labels(name, "rejected").set(last.updates - last.accepted)
            if last.evaluation and not math.isnan(last.evaluation.accuracy):
                _ACCURACY.labels(name).set(last.evaluation.accuracy)
        # Sites choose the metrics' names, so a series goes when its figure does.
        current = {(gauge, labels): value for gauge, labels, value in _figures(status)}
        for gauge, labels in _shown.get(name, set()) - current.keys():
            gauge.remove(name, *labels)
        for (gauge, labels), value in current.items():
            gauge.labels(name, *labels).set(value)
        _shown[name] = set(current)


def _figures(status: Status) -> Iterator[tuple[Gauge, tuple[str, ...], float]]:
    for last in status.history[-1:]:
        for metric, value in last.figures("detector").items():
            yield _MODEL, ("detector", metric), value
    for source, (_, figures) in status.latest_site_metrics().items():
        for metric, value in figures.overall.items():
            yield _MODEL, (source, metric), value
        for client, report in figures.sites.items():
            for metric, value in report.metrics.items():
                if math.isfinite(value):
                    yield _SITE, (source, client, metric), value
    if status.best and status.best.summary:
        yield _BEST, (status.best.metric,), status.best.summary.round
