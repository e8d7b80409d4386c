"""The figures that sites give of themselves, their limits, and their messages."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from fedwarden.errors import InputError, LimitError
from fedwarden.v1 import aggregator_pb2
from fedwarden.wire.codec import DICT, Codec, dict_of, message_codec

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


def _by_name(codec: Codec[Any, Any]) -> Codec[Any, Any]:
    """Decodes a map in the order of its names, since protobuf keeps none."""
    return Codec(codec.encode, lambda message: dict(sorted(codec.decode(message).items())))


_SITE_REPORT = message_codec(SiteReport, aggregator_pb2.SiteClaim, metrics=_by_name(DICT))
SITE_METRICS = message_codec(
    SiteMetrics,
    aggregator_pb2.SiteFigures,
    overall=_by_name(DICT),
    sites=_by_name(dict_of(_SITE_REPORT)),
)
