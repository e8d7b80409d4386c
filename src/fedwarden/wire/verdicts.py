"""Verdicts, rulings and screenings to and from their protobuf messages."""

from collections.abc import Iterable, Mapping

from fedwarden.v1 import verdict_pb2
from fedwarden.verdicts import Figures, Mode, Reason, Refusal, Ruling, Screening, Standing, Verdict


def encode_standing(standing: Standing) -> "verdict_pb2.Standing.ValueType":
    return verdict_pb2.Standing.Value(f"STANDING_{standing.name}")


def decode_standing(value: "verdict_pb2.Standing.ValueType") -> Standing:
    return Standing[verdict_pb2.Standing.Name(value).removeprefix("STANDING_")]


def encode_reason(reason: Reason) -> verdict_pb2.Reason:
    return verdict_pb2.Reason(code=reason.code, message=reason.message)


def decode_reason(message: verdict_pb2.Reason) -> Reason:
    return Reason(message.code, message.message)


def encode_verdict(verdict: Verdict) -> verdict_pb2.Verdict:
    return verdict_pb2.Verdict(
        client_id=verdict.client_id,
        accepted=verdict.accepted,
        reasons=map(encode_reason, verdict.reasons),
        weight=verdict.weight,
        scale=verdict.scale,
        buffer_scale=verdict.buffer_scale,
        reputation=verdict.reputation,
        standing=encode_standing(verdict.standing),
        plain_weight=verdict.plain_weight,
        evidence=_encode_figures(verdict.evidence),
    )


def decode_verdict(message: verdict_pb2.Verdict) -> Verdict:
    return Verdict(
        client_id=message.client_id,
        accepted=message.accepted,
        reasons=_decode_reasons(message.reasons),
        weight=message.weight,
        scale=message.scale,
        buffer_scale=message.buffer_scale,
        reputation=message.reputation,
        standing=decode_standing(message.standing),
        plain_weight=message.plain_weight,
        evidence=_decode_figures(message.evidence),
    )


def encode_ruling(ruling: Ruling) -> verdict_pb2.Ruling:
    return verdict_pb2.Ruling(
        request_id=ruling.request_id,
        round=ruling.round,
        policy=ruling.policy,
        mode=verdict_pb2.Mode.Value(f"MODE_{ruling.mode.name}"),
        enforced=ruling.enforced,
        verdicts=map(encode_verdict, ruling.verdicts.values()),
        warnings=map(encode_reason, ruling.warnings),
        buffers=ruling.buffers,
    )


def decode_ruling(message: verdict_pb2.Ruling) -> Ruling:
    return Ruling(
        request_id=message.request_id,
        round=message.round,
        policy=message.policy,
        mode=Mode[verdict_pb2.Mode.Name(message.mode).removeprefix("MODE_")],
        enforced=message.enforced,
        verdicts={verdict.client_id: decode_verdict(verdict) for verdict in message.verdicts},
        warnings=_decode_reasons(message.warnings),
        buffers=tuple(message.buffers),
    )


def encode_screening(screening: Screening) -> verdict_pb2.Screening:
    return verdict_pb2.Screening(
        accepted=screening.accepted,
        reasons=map(encode_reason, screening.reasons),
        score=screening.score,
        threshold=screening.threshold,
        embedding=screening.embedding,
        refusals=map(_encode_refusal, screening.refusals),
    )


def decode_screening(message: verdict_pb2.Screening, brief: bool = False) -> Screening:
    return Screening(
        accepted=message.accepted,
        reasons=_decode_reasons(message.reasons),
        score=message.score,
        threshold=message.threshold,
        embedding=() if brief else tuple(message.embedding),
        refusals=tuple(map(_decode_refusal, message.refusals)),
    )


def _encode_refusal(refusal: Refusal) -> verdict_pb2.Refusal:
    return verdict_pb2.Refusal(
        first_round=refusal.first_round,
        last_round=refusal.last_round,
        reasons=map(encode_reason, refusal.reasons),
    )


def _decode_refusal(message: verdict_pb2.Refusal) -> Refusal:
    last = message.last_round if message.HasField("last_round") else None
    return Refusal(message.first_round, last, _decode_reasons(message.reasons))


def _decode_reasons(messages: Iterable[verdict_pb2.Reason]) -> tuple[Reason, ...]:
    return tuple(map(decode_reason, messages))


def _encode_figures(figures: Figures) -> dict[str, verdict_pb2.Numbers]:
    return {name: verdict_pb2.Numbers(values=values) for name, values in figures.items()}


def _decode_figures(messages: Mapping[str, verdict_pb2.Numbers]) -> Figures:
    return {name: tuple(numbers.values) for name, numbers in messages.items()}
