"""A federation's progress, its message, and a client that asks for it."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from fedwarden.config.tls import TLS
from fedwarden.v1 import aggregator_pb2
from fedwarden.v1.aggregator_pb2_grpc import AggregatorServiceStub
from fedwarden.verdicts import Evaluation
from fedwarden.wire.channel import Connection
from fedwarden.wire.evaluation import decode_evaluation, encode_evaluation
from fedwarden.wire.site_metrics import SiteMetrics, decode_figures, encode_figures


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

    def latest_claims(self) -> dict[str, tuple[int, SiteMetrics]]:
        """The round and the figures of the latest "held_out" and "training", where there are any.

        The round before the last counts too, since the sites may still be scoring the last.
        """
        found = {}
        for kind in ("held_out", "training"):
            for summary in self.history[-2:]:
                if figures := getattr(summary, kind):
                    found[kind] = summary.round, figures
        return found


def encode_status(status: Status) -> aggregator_pb2.GetStatusResponse:
    fields: dict[str, Any] = vars(status) | {"phase": f"PHASE_{status.phase.name}"}
    fields["history"] = map(_encode_summary, status.history)
    if best := status.best:
        fields["best"] = vars(best) | {"summary": best.summary and _encode_summary(best.summary)}
    return aggregator_pb2.GetStatusResponse(**fields)


def decode_status(message: aggregator_pb2.GetStatusResponse) -> Status:
    fields = {field.name: getattr(message, field.name) for field in message.DESCRIPTOR.fields}
    fields["phase"] = Phase[aggregator_pb2.Phase.Name(message.phase).removeprefix("PHASE_")]
    fields["history"] = tuple(map(_decode_summary, message.history))
    best = message.best
    summary = _decode_summary(best.summary) if best.HasField("summary") else None
    fields["best"] = Best(best.metric, best.source, summary) if message.HasField("best") else None
    return Status(**fields)


def _encode_summary(summary: Summary) -> aggregator_pb2.RoundSummary:
    parts: dict[str, Any] = {
        "evaluation": summary.evaluation and encode_evaluation(summary.evaluation),
        "training": summary.training and encode_figures(summary.training),
        "held_out": summary.held_out and encode_figures(summary.held_out),
    }
    return aggregator_pb2.RoundSummary(**vars(summary) | parts)


def _decode_summary(message: aggregator_pb2.RoundSummary) -> Summary:
    return Summary(
        message.round,
        message.request_id,
        message.updates,
        message.accepted,
        decode_evaluation(message.evaluation) if message.HasField("evaluation") else None,
        decode_figures(message.training) if message.HasField("training") else None,
        decode_figures(message.held_out) if message.HasField("held_out") else None,
    )


class StatusClient:
    """Asks an aggregator for its status. Under TLS it needs an admin's or a service's identity."""

    def __init__(self, address: str, tls: TLS | None = None, timeout: float = 30) -> None:
        self._link = Connection(AggregatorServiceStub, address, tls, timeout)

    def read(self, after_round: int = 0, *, site_rounds: int = 2) -> Status:
        """`site_rounds` of the latest rounds come with each site's own figures."""
        request = aggregator_pb2.GetStatusRequest(
            after_round=after_round, site_rounds=min(site_rounds, 2**32 - 1)
        )
        return decode_status(self._link.call(lambda stub, left: stub.GetStatus(request, left)))

    def close(self) -> None:
        self._link.close()
