"""Records to and from their protobuf messages, for the wire and for the stores."""

from typing import Any

from fedwarden.errors import FormatError
from fedwarden.stores.beta import Beta
from fedwarden.stores.lineage import Lineage, Position
from fedwarden.stores.records import Action, Change, ClientRecord, Entry, FederationRecord, Snapshot
from fedwarden.v1 import lineage_pb2, record_pb2
from fedwarden.verdicts import Ruling
from fedwarden.wire.verdicts import decode_ruling, decode_screening, encode_ruling, encode_screening


def encode_client(record: ClientRecord) -> record_pb2.ClientRecord:
    return record_pb2.ClientRecord(
        alpha=record.counters.alpha,
        beta=record.counters.beta,
        reviews=record.reviews,
        excluded_from=record.excluded_from,
        probation_from=record.probation_from,
        banned=record.banned,
        memory=record.memory,
        vouched=record.vouched or None,
    )


def decode_client(message: record_pb2.ClientRecord, brief: bool = False) -> ClientRecord:
    return ClientRecord(
        counters=Beta(message.alpha, message.beta),
        reviews=message.reviews,
        excluded_from=message.excluded_from if message.HasField("excluded_from") else None,
        probation_from=message.probation_from if message.HasField("probation_from") else None,
        banned=message.banned,
        memory={} if brief else dict(message.memory),
        vouched=message.vouched,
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


def encode_position(position: Position) -> lineage_pb2.Position:
    return lineage_pb2.Position(**vars(position))


def decode_position(message: lineage_pb2.Position) -> Position:
    return Position(
        message.identity, message.revision, message.step, message.mark, message.last_review
    )


def encode_lineage(lineage: Lineage) -> lineage_pb2.Lineage:
    fields: dict[str, Any] = vars(lineage) | {"missed": map(encode_position, lineage.missed)}
    return lineage_pb2.Lineage(**fields)


def decode_lineage(message: lineage_pb2.Lineage) -> Lineage:
    return Lineage(
        identity=message.identity,
        step=message.step,
        marks=tuple(message.marks),
        last_review=message.last_review,
        former=tuple(message.former),
        missed=tuple(map(decode_position, message.missed)),
        replaced=tuple(message.replaced),
    )


def encode_entry(entry: Entry) -> record_pb2.Entry:
    event = entry.event
    return record_pb2.Entry(
        revision=entry.revision,
        time=entry.time,
        ruling=encode_ruling(event) if isinstance(event, Ruling) else None,
        action=record_pb2.Action(**vars(event)) if isinstance(event, Action) else None,
        digest=entry.digest,
        evidence_version=entry.evidence_version,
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
    return Entry(message.revision, message.time, event, message.digest, message.evidence_version)


def encode_snapshot(snapshot: Snapshot) -> record_pb2.Snapshot:
    return record_pb2.Snapshot(
        federation=encode_federation(snapshot.federation),
        clients={name: encode_client(record) for name, record in snapshot.clients.items()},
        screenings={name: encode_screening(one) for name, one in snapshot.screenings.items()},
        recorded=encode_entry(snapshot.recorded) if snapshot.recorded else None,
        lineage=encode_lineage(snapshot.lineage),
    )


def decode_snapshot(message: record_pb2.Snapshot) -> Snapshot:
    return Snapshot(
        federation=decode_federation(message.federation),
        clients={name: decode_client(record) for name, record in message.clients.items()},
        screenings={name: decode_screening(one) for name, one in message.screenings.items()},
        recorded=decode_entry(message.recorded) if message.HasField("recorded") else None,
        lineage=decode_lineage(message.lineage),
    )


def encode_change(change: Change) -> record_pb2.Change:
    return record_pb2.Change(
        expected_revision=change.expected_revision,
        federation=encode_federation(change.federation),
        clients={name: encode_client(record) for name, record in change.clients.items()},
        entries=map(encode_entry, change.entries),
        lineage=encode_lineage(change.lineage) if change.lineage else None,
        expected_step=change.expected_step,
        restores=change.restores,
    )


def decode_change(message: record_pb2.Change) -> Change:
    return Change(
        expected_revision=message.expected_revision,
        federation=decode_federation(message.federation),
        clients={name: decode_client(record) for name, record in message.clients.items()},
        entries=tuple(map(decode_entry, message.entries)),
        lineage=decode_lineage(message.lineage) if message.HasField("lineage") else None,
        expected_step=message.expected_step,
        restores=message.restores,
    )
