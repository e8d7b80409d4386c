"""Verdicts and records to and from their protobuf messages, for the wire and for the stores."""

from collections.abc import Iterable, Mapping

from fedwarden.beta import Beta
from fedwarden.errors import FormatError
from fedwarden.records import Action, Change, ClientRecord, Entry, FederationRecord, Snapshot
from fedwarden.v1 import record_pb2, verdict_pb2
from fedwarden.verdicts import Figures, Mode, Reason, Ruling, Screening, Standing, Verdict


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
    )


def decode_screening(message: verdict_pb2.Screening, brief: bool = False) -> Screening:
    return Screening(
        accepted=message.accepted,
        reasons=_decode_reasons(message.reasons),
        score=message.score,
        threshold=message.threshold,
        embedding=() if brief else tuple(message.embedding),
    )


def encode_client(record: ClientRecord) -> record_pb2.ClientRecord:
    return record_pb2.ClientRecord(
        alpha=record.counters.alpha,
        beta=record.counters.beta,
        reviews=record.reviews,
        excluded_from=record.excluded_from,
        probation_from=record.probation_from,
        banned=record.banned,
        memory=record.memory,
    )


def decode_client(message: record_pb2.ClientRecord, brief: bool = False) -> ClientRecord:
    return ClientRecord(
        counters=Beta(message.alpha, message.beta),
        reviews=message.reviews,
        excluded_from=message.excluded_from if message.HasField("excluded_from") else None,
        probation_from=message.probation_from if message.HasField("probation_from") else None,
        banned=message.banned,
        memory={} if brief else dict(message.memory),
    )


def encode_federation(record: FederationRecord) -> record_pb2.FederationRecord:
    return record_pb2.FederationRecord(
        revision=record.revision,
        rounds=record.rounds,
        policy=record.policy,
        memory_version=record.memory_version,
        memory=record.memory,
    )


def decode_federation(message: record_pb2.FederationRecord) -> FederationRecord:
    return FederationRecord(
        revision=message.revision,
        rounds=message.rounds,
        policy=message.policy,
        memory_version=message.memory_version,
        memory=dict(message.memory),
    )


def encode_entry(entry: Entry) -> record_pb2.Entry:
    event = entry.event
    return record_pb2.Entry(
        revision=entry.revision,
        time=entry.time,
        ruling=encode_ruling(event) if isinstance(event, Ruling) else None,
        action=record_pb2.Action(**vars(event)) if isinstance(event, Action) else None,
        digest=entry.digest,
    )


def decode_entry(message: record_pb2.Entry) -> Entry:
    event: Ruling | Action
    match message.WhichOneof("event"):
        case "ruling":
            event = decode_ruling(message.ruling)
        case "action":
            action = message.action
            event = Action(action.kind, action.client_id, action.operator, action.reason)
        case _:
            raise FormatError(f"The history entry of revision {message.revision} holds no event.")
    return Entry(message.revision, message.time, event, message.digest)


def encode_snapshot(snapshot: Snapshot) -> record_pb2.Snapshot:
    return record_pb2.Snapshot(
        federation=encode_federation(snapshot.federation),
        clients={name: encode_client(record) for name, record in snapshot.clients.items()},
        screenings={name: encode_screening(one) for name, one in snapshot.screenings.items()},
        recorded=encode_entry(snapshot.recorded) if snapshot.recorded else None,
    )


def decode_snapshot(message: record_pb2.Snapshot) -> Snapshot:
    return Snapshot(
        federation=decode_federation(message.federation),
        clients={name: decode_client(record) for name, record in message.clients.items()},
        screenings={name: decode_screening(one) for name, one in message.screenings.items()},
        recorded=decode_entry(message.recorded) if message.HasField("recorded") else None,
    )


def encode_change(change: Change) -> record_pb2.Change:
    return record_pb2.Change(
        expected_revision=change.expected_revision,
        federation=encode_federation(change.federation),
        clients={name: encode_client(record) for name, record in change.clients.items()},
        entries=map(encode_entry, change.entries),
    )


def decode_change(message: record_pb2.Change) -> Change:
    return Change(
        expected_revision=message.expected_revision,
        federation=decode_federation(message.federation),
        clients={name: decode_client(record) for name, record in message.clients.items()},
        entries=tuple(map(decode_entry, message.entries)),
    )


def _decode_reasons(messages: Iterable[verdict_pb2.Reason]) -> tuple[Reason, ...]:
    return tuple(map(decode_reason, messages))


def _encode_figures(figures: Figures) -> dict[str, verdict_pb2.Numbers]:
    return {name: verdict_pb2.Numbers(values=values) for name, values in figures.items()}


def _decode_figures(messages: Mapping[str, verdict_pb2.Numbers]) -> Figures:
    return {name: tuple(numbers.values) for name, numbers in messages.items()}
