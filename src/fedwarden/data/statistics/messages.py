"""Plans and summaries as the messages of statistics.proto."""

from typing import Any

from fedwarden.data.statistics.plan import TablePlan
from fedwarden.data.statistics.summary import (
    Association,
    Code,
    ColumnSummary,
    Moments,
    Obstacle,
    TableSummary,
)
from fedwarden.v1 import statistics_pb2 as pb
from fedwarden.wire.codec import TUPLE, Codec, dict_of, message_codec, tuple_of

_PLACEHOLDERS: Codec[Any, Any] = Codec(
    lambda values: pb.Placeholders(values=values), lambda message: tuple(message.values)
)
_COLUMNS = tuple_of(
    message_codec(
        ColumnSummary,
        pb.ColumnSummary,
        codes=tuple_of(message_codec(Code, pb.CodeCount)),
        moments=message_codec(Moments, pb.Moments),
        associations=tuple_of(message_codec(Association, pb.Association)),
    )
)

PLAN = message_codec(
    TablePlan,
    pb.TablePlan,
    inputs=TUPLE,
    labels=TUPLE,
    categorical=TUPLE,
    numeric=TUPLE,
    missing=dict_of(_PLACEHOLDERS),
    classes=TUPLE,
)
SUMMARY = message_codec(TableSummary, pb.TableSummary, inputs=_COLUMNS, labels=_COLUMNS)
OBSTACLE = message_codec(Obstacle, pb.Obstacle, columns=TUPLE)
