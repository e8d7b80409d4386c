"""Records to and from their protobuf messages, for the wire and for the stores."""

from fedwarden.errors import FormatError
from fedwarden.stores.beta import Beta
from fedwarden.stores.lineage import Lineage, Position
from fedwarden.stores.records import Action, Change, ClientRecord, Entry, FederationRecord, Snapshot
from fedwarden.v1 import lineage_pb2, record_pb2
from fedwarden.verdicts import Ruling
from fedwarden.wire.codec import DICT, TUPLE, Codec, dict_of, message_codec, tuple_of
from fedwarden.wire.verdicts import RULING, SCREENING


def _encode_client(record: ClientRecord) -> record_pb2.ClientRecord:
    return record_pb2.ClientRecord(
        alpha=record.counters.alpha,
        beta=record.counters.beta,
        reviews=record.reviews,
        excluded_from=record.excluded_from,
        probation_from=record.probation_from,
        banned=record.banned,
        memory=record.memory,
        vouched=record.vouched or None,
        revoked=record.revoked or None,
    )


def _decode_client(message: record_pb2.ClientRecord) -> ClientRecord:
    return ClientRecord(
        counters=Beta(message.alpha, message.beta),
        reviews=message.reviews,
        excluded_from=message.excluded_from if message.HasField("excluded_from") else None,
        probation_from=message.probation_from if message.HasField("probation_from") else None,
        banned=message.banned,
        memory=dict(message.memory),
        vouched=message.vouched,
        revoked=message.revoked,
    )


def _encode_entry(entry: Entry) -> record_pb2.Entry:
    event = entry.event
    return record_pb2.Entry(
        revision=entry.revision,
        time=entry.time,
        ruling=RULING.encode(event) if isinstance(event, Ruling) else None,
        action=_ACTION.encode(event) if isinstance(event, Action) else None,
        digest=entry.digest,
        evidence_version=entry.evidence_version,
    )


def _decode_entry(message: record_pb2.Entry) -> Entry:
    event: Ruling | Action
    match message.WhichOneof("event"):
        case "ruling":
            event = RULING.decode(message.ruling)
        case "action":
            event = _ACTION.decode(message.action)
        case _:
            raise FormatError(f"The history entry of revision {message.revision} holds no event.")
    return Entry(message.revision, message.time, event, message.digest, message.evidence_version)


# These two differ from their messages: the counters lie flat, and the event is a `oneof`.
CLIENT = Codec(_encode_client, _decode_client)
ENTRY = Codec(_encode_entry, _decode_entry)

_ACTION = message_codec(Action, record_pb2.Action)
FEDERATION = message_codec(FederationRecord, record_pb2.FederationRecord, memory=DICT)
POSITION = message_codec(Position, lineage_pb2.Position)
LINEAGE = message_codec(
    Lineage,
    lineage_pb2.Lineage,
    marks=TUPLE,
    former=TUPLE,
    missed=tuple_of(POSITION),
    replaced=TUPLE,
)
SNAPSHOT = message_codec(
    Snapshot,
    record_pb2.Snapshot,
    federation=FEDERATION,
    clients=dict_of(CLIENT),
    screenings=dict_of(SCREENING),
    recorded=ENTRY,
    lineage=LINEAGE,
)
CHANGE = message_codec(
    Change,
    record_pb2.Change,
    federation=FEDERATION,
    clients=dict_of(CLIENT),
    entries=tuple_of(ENTRY),
    lineage=LINEAGE,
)
