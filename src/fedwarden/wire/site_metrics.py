"""The figures that sites give of themselves, their limits, and their messages."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from fedwarden.errors import InputError, LimitError
from fedwarden.v1 import aggregator_pb2

Metrics: TypeAlias = Mapping[str, float]

MAX_METRICS = 32
MAX_NAME_BYTES = 64


@dataclass(frozen=True)
class SiteReport:
    """One site's own figures, which nobody can check."""

    num_examples: int
    metrics: Metrics
    counted: bool = True
    """Whether they enter the overall ones."""


@dataclass(frozen=True)
class SiteMetrics:
    """What the sites said in one round, of their training or of their held-out data."""

    overall: Metrics
    sites: Mapping[str, SiteReport] = field(default_factory=dict)


def checked_metrics(metrics: object, what: str = "The metrics") -> dict[str, float]:
    """The metrics as plain floats, by name. A value need not be finite."""
    if not isinstance(metrics, Mapping):
        raise InputError(f"{what} must map names to numbers; got a {type(metrics).__name__}.")
    if len(metrics) > MAX_METRICS:
        raise LimitError(f"{what} may be at most {MAX_METRICS}; there are {len(metrics)}.")
    for name in metrics:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise InputError(f"{what} need printable text as names; one is {name!r:.80}.")
        if (size := len(name.encode())) > MAX_NAME_BYTES:
            raise LimitError(f"{what} may have names of {MAX_NAME_BYTES} bytes; one has {size}.")
    return {name: _number(metrics[name], name, what) for name in sorted(metrics)}


def _number(value: Any, name: str, what: str) -> float:
    if not isinstance(value, str | bytes):
        with suppress(TypeError, ValueError, OverflowError, RuntimeError):
            return float(value.item() if hasattr(value, "item") else value)
    raise InputError(f"{what} must each be one number; {name!r} is a {type(value).__name__}.")


def encode_figures(figures: SiteMetrics) -> aggregator_pb2.SiteFigures:
    sites = {
        name: aggregator_pb2.SiteClaim(
            num_examples=claim.num_examples, metrics=claim.metrics, counted=claim.counted
        )
        for name, claim in figures.sites.items()
    }
    return aggregator_pb2.SiteFigures(overall=figures.overall, sites=sites)


def decode_figures(message: aggregator_pb2.SiteFigures) -> SiteMetrics:
    sites = {
        name: SiteReport(claim.num_examples, dict(sorted(claim.metrics.items())), claim.counted)
        for name, claim in sorted(message.sites.items())
    }
    return SiteMetrics(dict(sorted(message.overall.items())), sites)
