"""A federation's progress, its message, and a client that asks for it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from fedwarden.config.tls import TLS
from fedwarden.v1 import aggregator_pb2
from fedwarden.v1.aggregator_pb2_grpc import AggregatorServiceStub
from fedwarden.verdicts import Evaluation
from fedwarden.wire.channel import Connection
from fedwarden.wire.codec import TUPLE, dict_of, enum_codec, message_codec, tuple_of
from fedwarden.wire.privacy import PRIVACY_REPORT, PrivacyReport
from fedwarden.wire.site_metrics import SITE_METRICS, SiteMetrics
from fedwarden.wire.verdicts import EVALUATION


class Phase(StrEnum):
    """Where a federation is in its cycle."""

    WAITING = "waiting"
    COLLECTING = "collecting"
    REVIEWING = "reviewing"
    FINISHED = "finished"


@dataclass(frozen=True)
class Summary:
    """The outcome of a finished round."""

    round: int
    request_id: str
    updates: int
    accepted: int
    evaluation: Evaluation | None
    """The detector's, on its test set."""
    training: SiteMetrics | None = None
    held_out: SiteMetrics | None = None

    def figures(self, source: str) -> dict[str, float]:
        """The finite figures of its model, according to the "detector" or the "sites"."""
        found = self.held_out.overall if self.held_out and source == "sites" else {}
        if self.evaluation and source == "detector":
            found = self.evaluation.metrics
        return {name: value for name, value in found.items() if math.isfinite(value)}


@dataclass(frozen=True)
class Best:
    """The round whose model is the best so far, if any has the metric."""

    metric: str
    source: str = ""
    summary: Summary | None = None


class Activity(StrEnum):
    """Why a member is not asking for work."""

    TRAINING = "training"
    SCORING = "scoring"
    ABSENT = "absent"
    REVOKED = "revoked"


@dataclass(frozen=True)
class SilentWorker:
    """The fields of the message `SilentWorker`, which aggregator.proto describes."""

    client_id: str
    activity: Activity
    round: int
    seconds: float
    overdue: bool


@dataclass(frozen=True)
class Status:
    """The fields of `GetStatusResponse`, which aggregator.proto describes."""

    federation: str
    phase: Phase
    finished_rounds: int
    total_rounds: int
    waiting_for: str
    problem: str
    members: int
    connected: int
    selected: int
    received: int
    history: tuple[Summary, ...]
    best: Best | None = None
    silent: tuple[SilentWorker, ...] = ()
    checkpoints: tuple[int, ...] = ()
    findings: tuple[str, ...] = ()
    privacy: Mapping[str, PrivacyReport] = field(default_factory=dict)

    def latest_site_metrics(self) -> dict[str, tuple[int, SiteMetrics]]:
        """The round and the figures of the latest "held_out" and "training", where there are any.

        The round before the last counts too, since the sites may still be scoring the last.
        """
        found = {}
        for kind in ("held_out", "training"):
            for summary in self.history[-2:]:
                if figures := getattr(summary, kind):
                    found[kind] = summary.round, figures
        return found


_SUMMARY = message_codec(
    Summary,
    aggregator_pb2.RoundSummary,
    evaluation=EVALUATION,
    training=SITE_METRICS,
    held_out=SITE_METRICS,
)
_SILENT = message_codec(
    SilentWorker,
    aggregator_pb2.SilentWorker,
    activity=enum_codec(Activity, aggregator_pb2.Activity.DESCRIPTOR),
)
STATUS = message_codec(
    Status,
    aggregator_pb2.GetStatusResponse,
    phase=enum_codec(Phase, aggregator_pb2.Phase.DESCRIPTOR),
    history=tuple_of(_SUMMARY),
    best=message_codec(Best, aggregator_pb2.BestRound, summary=_SUMMARY),
    silent=tuple_of(_SILENT),
    checkpoints=TUPLE,
    findings=TUPLE,
    privacy=dict_of(PRIVACY_REPORT),
)


class StatusClient:
    """Asks an aggregator for its status. Under TLS it needs an admin's or a service's identity."""

    def __init__(
        self, address: str, tls: TLS | None = None, timeout: float = 30, *, insecure: bool = False
    ) -> None:
        self._link = Connection(AggregatorServiceStub, address, tls, timeout, insecure=insecure)

    def read(self, after_round: int = 0, *, site_rounds: int = 2) -> Status:
        """`site_rounds` of the latest rounds come with each site's own figures."""
        request = aggregator_pb2.GetStatusRequest(
            after_round=after_round, site_rounds=min(site_rounds, 2**32 - 1)
        )
        return STATUS.decode(self._link.call(lambda stub, left: stub.GetStatus(request, left)))

    def close(self) -> None:
        self._link.close()
