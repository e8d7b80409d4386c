"""The aggregator's record of its invitations, in one file. It holds no secret."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, TypeAdapter

from fedwarden.errors import FormatError, check_format
from fedwarden.files import write_atomically
from fedwarden_serving.settings import EnrolmentSettings

FILE_NAME = "invitations.json"
VERSION = 1


class InvitationRecord(BaseModel):
    """One invitation, and what became of it."""

    site: str
    digest: str
    """The hash of the invitation, its secret included."""
    expires: AwareDatetime
    used: AwareDatetime | None = None
    certificate: str | None = None
    """Once it is used, the site's newest certificate, as PEM."""
    ended: Literal["withdrawn", "replaced"] | None = None

    def state(self, now: datetime) -> str:
        if self.ended:
            return self.ended
        if self.used:
            return "used"
        return "expired" if now > self.expires else "open"


_RECORDS = TypeAdapter(dict[str, InvitationRecord])


def read_records(folder: Path) -> dict[str, InvitationRecord]:
    """By the invitations' ids, oldest first."""
    path = folder / FILE_NAME
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored["version"], VERSION, str(path))
        return _RECORDS.validate_python(stored["invitations"])
    except FileNotFoundError:
        return {}
    except (ValueError, LookupError, TypeError) as error:
        raise FormatError(f"{path} is damaged: restore it from a backup.") from error


def write_records(folder: Path, records: Mapping[str, InvitationRecord]) -> None:
    stored = {"version": VERSION, "invitations": _RECORDS.dump_python(dict(records), mode="json")}
    write_atomically(folder / FILE_NAME, json.dumps(stored, indent=1).encode(), durable=True)


def invited(settings: EnrolmentSettings | None) -> frozenset[str]:
    """The sites whose invitation is open or used."""
    records, now = read_records(settings.dir) if settings else {}, datetime.now(UTC)
    return frozenset(each.site for each in records.values() if each.state(now) in ("open", "used"))


def withdrawn(settings: EnrolmentSettings | None) -> frozenset[str]:
    """The sites whose invitation was withdrawn, and which have no other."""
    records = read_records(settings.dir) if settings else {}
    ended = frozenset(each.site for each in records.values() if each.ended == "withdrawn")
    return ended - invited(settings)
