"""A history entry to and from protobuf's JSON form.

Protobuf converts every value by reflection, in Python. Nine in ten of an entry's values are the
verdicts' evidence, so that is copied here, and protobuf converts the rest.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from fedwarden.stores.messages import ENTRY
from fedwarden.stores.records import Entry
from fedwarden.v1 import record_pb2
from fedwarden.verdicts import Ruling


def message_fields(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(message, preserving_proto_field_name=True)


def entry_fields(entry: Entry) -> dict[str, Any]:
    if not isinstance(ruling := entry.event, Ruling):
        return message_fields(ENTRY.encode(entry))
    bare = {name: replace(each, evidence={}) for name, each in ruling.verdicts.items()}
    fields = message_fields(ENTRY.encode(replace(entry, event=replace(ruling, verdicts=bare))))
    for written, verdict in zip(_verdicts(fields), ruling.verdicts.values(), strict=True):
        if verdict.evidence:
            written["evidence"] = {key: _numbers(each) for key, each in verdict.evidence.items()}
    return fields


def parse_entry(fields: dict[str, Any]) -> record_pb2.Entry:
    """It takes the evidence out of `fields`. A wrong form raises what Python raises for it."""
    evidence = [verdict.pop("evidence", None) or {} for verdict in _verdicts(fields)]
    entry = json_format.ParseDict(fields, record_pb2.Entry())
    for verdict, figures in zip(entry.ruling.verdicts, evidence, strict=True):
        parsed = verdict.evidence
        for key, numbers in figures.items():
            values = numbers.pop("values", [])
            if numbers or not isinstance(values, list):
                raise ValueError(f"the evidence {key!r:.200} is not a list of values")
            parsed[key].values.extend(map(float, values))
    return entry


def _verdicts(fields: dict[str, Any]) -> list[dict[str, Any]]:
    return (fields.get("ruling") or {}).get("verdicts") or []


def _numbers(values: Sequence[float]) -> dict[str, list[float | str]]:
    """JSON has no NaN or infinity, so protobuf writes those as text."""
    written = [each if math.isfinite(each) else json.dumps(each) for each in map(float, values)]
    return {"values": written} if written else {}
