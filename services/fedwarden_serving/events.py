"""What an operator is told, and its form as the body of a webhook."""

import json
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Self

EVENT_VERSION = 1


class Kind(StrEnum):
    """The types of event, which docs/reference/monitoring.md describes."""

    EXCLUDED = "client.excluded"
    READMITTED = "client.readmitted"
    BACKDOOR = "backdoor.suspected"
    BACKDOOR_FOUND = "backdoor.found"
    STORE_HELD = "store.held"
    HELD = "round.held"
    STALLED = "round.stalled"
    RESUMED = "round.resumed"
    FINISHED = "training.finished"


@dataclass(frozen=True)
class Event:
    """Something that happened to a federation."""

    kind: Kind
    federation: str
    message: str
    """For people. Programs read `details`."""
    details: Mapping[str, Any] = field(default_factory=dict)

    def encode(self) -> bytes:
        """The body, with a new id and the time. It is stored and sent as it is."""
        data = {"federation": self.federation, "message": self.message, **self.details}
        head = {"version": EVENT_VERSION, "id": f"evt_{uuid.uuid4().hex}", "type": self.kind}
        moment = datetime.now(UTC).isoformat(timespec="microseconds")
        return json.dumps({**head, "timestamp": moment, "data": data}).encode()


@dataclass(frozen=True)
class EventHeader:
    """The id, type and age of a stored event, which is all that the sender reads of it."""

    id: str
    kind: str
    age_seconds: float

    @classmethod
    def of(cls, body: bytes) -> Self:
        """Raises `ValueError` for a body that is damaged."""
        try:
            found = json.loads(body)
            made = datetime.fromisoformat(found["timestamp"]).timestamp()
            return cls(str(found["id"]), found["type"], time.time() - made)
        except (KeyError, TypeError) as error:
            raise ValueError(f"it lacks {error}") from error
