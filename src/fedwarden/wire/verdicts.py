"""Verdicts, rulings, screenings, scores and recipes to and from their protobuf messages."""

from fedwarden.recipe import Recipe
from fedwarden.v1 import evaluation_pb2, recipe_pb2, verdict_pb2
from fedwarden.verdicts import (
    Evaluation,
    Mode,
    Reason,
    Refusal,
    Ruling,
    Screening,
    Standing,
    Verdict,
)
from fedwarden.wire.codec import DICT, TUPLE, Codec, dict_of, enum_codec, message_codec, tuple_of

STANDING = enum_codec(Standing, verdict_pb2.Standing.DESCRIPTOR)
REASON = message_codec(Reason, verdict_pb2.Reason)
_REASONS = tuple_of(REASON)

_NUMBERS: Codec[tuple[float, ...], verdict_pb2.Numbers] = Codec(
    lambda values: verdict_pb2.Numbers(values=values), lambda message: tuple(message.values)
)
VERDICT = message_codec(
    Verdict, verdict_pb2.Verdict, reasons=_REASONS, standing=STANDING, evidence=dict_of(_NUMBERS)
)
RULING = message_codec(
    Ruling,
    verdict_pb2.Ruling,
    ["correction"],  # It has the model's size: it is never stored, and travels in chunks.
    mode=enum_codec(Mode, verdict_pb2.Mode.DESCRIPTOR),
    # They travel as a list, which keeps their order.
    verdicts=Codec(
        lambda verdicts: map(VERDICT.encode, verdicts.values()),
        lambda messages: {each.client_id: VERDICT.decode(each) for each in messages},
    ),
    warnings=_REASONS,
    buffers=TUPLE,
    coefficients=TUPLE,
    triggers=tuple_of(_NUMBERS),
)

_REFUSAL = message_codec(Refusal, verdict_pb2.Refusal, reasons=_REASONS)
SCREENING = message_codec(
    Screening, verdict_pb2.Screening, reasons=_REASONS, embedding=TUPLE, refusals=tuple_of(_REFUSAL)
)
EVALUATION = message_codec(Evaluation, evaluation_pb2.Evaluation, metrics=DICT)
RECIPE = message_codec(Recipe, recipe_pb2.Recipe)
