"""An export is protobuf's JSON, although protobuf does not convert all of it."""

import json
import math

import pytest
from google.protobuf import json_format

from fedwarden import Mode, Ruling, Standing, Verdict
from fedwarden.errors import FormatError
from fedwarden.stores.archive import read_archive, write_archive
from fedwarden.stores.messages import ENTRY
from fedwarden.stores.records import Action, Entry, FederationRecord, Snapshot

EVIDENCE = {"none": (), "odd": (math.nan, math.inf, -math.inf), "usual": (0.0, 0.1, -1e300)}
VERDICTS = {
    name: Verdict(name, True, (), 0.5, 1.0, 1.0, 0.5, Standing.ACTIVE, evidence=evidence)
    for name, evidence in {"b": EVIDENCE, "a": {}}.items()
}
ENTRIES = [
    Entry(1, 1.5, Ruling("id", 1, "hardened", Mode.CLEAN_SET, True, VERDICTS, (), ())),
    Entry(2, 2.5, Ruling("empty", 2, "hardened", Mode.CLEAN_SET, True, {}, (), ())),
    Entry(3, 3.5, Action("ban", "a", "me", "Left.")),
]
TEXT = write_archive(Snapshot(FederationRecord(3, 2)), ENTRIES)


def as_protobuf_writes(entries):
    messages = map(ENTRY.encode, entries)
    return [json_format.MessageToDict(each, preserving_proto_field_name=True) for each in messages]


def test_entries_are_written_as_protobuf_would_and_read_back():
    assert json.loads(TEXT)["entries"] == as_protobuf_writes(ENTRIES)
    assert as_protobuf_writes(read_archive(TEXT)[1]) == as_protobuf_writes(ENTRIES)


@pytest.mark.parametrize(
    "text",
    [
        "[]",
        "7",
        json.dumps(json.loads(TEXT) | {"entries": 7}),
        json.dumps(json.loads(TEXT) | {"entries": [7]}),
        json.dumps(json.loads(TEXT) | {"unknown": 7}),
        TEXT.replace('"none": {}', '"none": {"other": []}'),
        TEXT.replace('"none": {}', '"none": {"values": "12"}'),
        TEXT.replace('"none": {}', '"none": {"values": [null]}'),
        TEXT.replace('"none": {}', '"none": 7'),
        TEXT.replace('"none"', '"odd"'),
        TEXT.replace('"accepted"', '"unknown"'),
    ],
)
def test_json_of_another_shape_is_refused(text):
    with pytest.raises(FormatError, match="not a whole export"):
        read_archive(text)
