"""The figures that sites give of themselves, their limits, and their messages."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from fedwarden.errors import InputError, LimitError
from fedwarden.v1 import aggregator_pb2, evaluation_pb2
from fedwarden.wire.codec import DICT, TUPLE, Codec, dict_of, message_codec, tuple_of

Metrics: TypeAlias = Mapping[str, float]

MAX_METRICS = 32
MAX_NAME_BYTES = 64
MAX_CLASSES = 1000
MAX_BINS = 20
COUNT, CLASS_COUNTS, CALIBRATION = "num_examples", "class_counts", "calibration"
"""What `withheld` may name besides metrics."""


@dataclass(frozen=True)
class SiteReport:
    """One site's own figures, which nobody can check."""

    num_examples: int
    metrics: Metrics
    counted: bool = True
    """Whether they enter the overall ones."""
    withheld: tuple[str, ...] = ()
    """The figures that rest on too few rows to be sent. With `COUNT`, all do."""


@dataclass(frozen=True)
class SiteMetrics:
    """What the sites said in one round, of their training or of their held-out data."""

    overall: Metrics
    sites: Mapping[str, SiteReport] = field(default_factory=dict)


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% confidence interval, whose ends are NaN if it has none."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class CalibrationBin:
    """Rows with similar probabilities: of the positive class, or of many, of the predicted one."""

    num_examples: int
    predicted: float
    observed: float


@dataclass(frozen=True)
class FinalEvaluation:
    """The fields of the message `FinalEvaluation`, which evaluation.proto describes."""

    round: int
    min_rows: int
    num_examples: int = 0
    class_counts: tuple[int, ...] = ()
    shared: Mapping[str, Estimate] = field(default_factory=dict)
    local: Mapping[str, Estimate] = field(default_factory=dict)
    adapted: Mapping[str, Estimate] = field(default_factory=dict)
    calibration: tuple[CalibrationBin, ...] = ()
    gain_metric: str = ""
    shared_gain: Estimate | None = None
    adapted_gain: Estimate | None = None
    withheld: tuple[str, ...] = ()
    keeps_local: bool = False


def checked_names(names: Collection[str], what: str = "The withheld figures") -> tuple[str, ...]:
    """Names within the limits of metrics, in order."""
    return tuple(checked_metrics(dict.fromkeys(names, 0.0), what))


def decode_final_evaluation(message: evaluation_pb2.FinalEvaluation) -> FinalEvaluation:
    """A site's message, if it is within the limits."""
    if len(message.class_counts) > MAX_CLASSES or len(message.calibration) > MAX_BINS:
        raise LimitError(
            f"An evaluation may have {MAX_CLASSES} classes and {MAX_BINS} calibration bins."
        )
    if len(message.withheld) > MAX_METRICS + 3:
        raise LimitError(f"An evaluation may withhold {MAX_METRICS} metrics.")
    for names in (message.shared, message.local, message.adapted):
        checked_names(names, "The metrics")
    for name in filter(None, [message.gain_metric, *message.withheld]):
        checked_names([name], "The metrics")
    return FINAL_EVALUATION.decode(message)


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


_ESTIMATE = message_codec(Estimate, evaluation_pb2.Estimate)
_ESTIMATES = _by_name(dict_of(_ESTIMATE))
FINAL_EVALUATION = message_codec(
    FinalEvaluation,
    evaluation_pb2.FinalEvaluation,
    class_counts=TUPLE,
    shared=_ESTIMATES,
    local=_ESTIMATES,
    adapted=_ESTIMATES,
    calibration=tuple_of(message_codec(CalibrationBin, evaluation_pb2.CalibrationBin)),
    shared_gain=_ESTIMATE,
    adapted_gain=_ESTIMATE,
    withheld=TUPLE,
)
_SITE_REPORT = message_codec(
    SiteReport, aggregator_pb2.SiteClaim, metrics=_by_name(DICT), withheld=TUPLE
)
SITE_METRICS = message_codec(
    SiteMetrics,
    aggregator_pb2.SiteFigures,
    overall=_by_name(DICT),
    sites=_by_name(dict_of(_SITE_REPORT)),
)
