"""Putting a federation on hold when its store has lost data that a reader once saw in it.

The hold is written into the store, so every replica, caller and command knows of it, and it goes
away with the wrong data when the right data comes back.
"""

import logging
import shlex
from collections.abc import Callable
from dataclasses import replace

from fedwarden.stores.base import Store, retry_conflicts
from fedwarden.stores.lineage import Lineage, Position
from fedwarden.stores.records import Change, Snapshot
from fedwarden.wire.status import HeldError

_log = logging.getLogger("fedwarden")


def hold_reason(federation: str, snapshot: Snapshot) -> str:
    """Why the federation is on hold and how to end that. Empty if it is not on hold."""
    if not snapshot.lineage.missed:
        return ""
    seen = max(each.revision for each in snapshot.lineage.missed)
    name = shlex.quote(f"--federation={federation}")
    return (
        f"The store has lost reputations of federation {federation!r}, or is another run's: it is "
        f"at revision {snapshot.federation.revision}, and lacks what was seen at revision {seen}. "
        f"Rounds hold. Restore a backup with `fedwarden reputation import FILE {name}`, or go on "
        f"without the lost bans and verdicts with `fedwarden reputation accept {name}`."
    )


def raise_if_on_hold(federation: str, snapshot: Snapshot) -> None:
    if why := hold_reason(federation, snapshot):
        raise HeldError(why)


def read_checked(
    store: Store, federation: str, seen: Position, read: Callable[[], Snapshot]
) -> Snapshot:
    """What `read` gives, after putting the federation on hold if that does not cover `seen`."""

    def attempt() -> Snapshot:
        snapshot = read()
        lineage = snapshot.lineage.missing(snapshot.federation.revision, [seen])
        if lineage != snapshot.lineage:
            snapshot = _write(store, federation, snapshot, lineage)
            _log.error("%s", hold_reason(federation, snapshot))
        return snapshot

    return retry_conflicts(attempt)


def verify_position(store: Store, federation: str, seen: Position) -> Position:
    """The store's position. Raises `HeldError` unless that covers `seen`."""
    snapshot = read_checked(store, federation, seen, lambda: store.read(federation, []))
    raise_if_on_hold(federation, snapshot)
    return snapshot.lineage.position(snapshot.federation.revision)


def advance_lineage(store: Store, federation: str) -> None:
    """Move the position on, after a write that leaves the revision alone and must not be lost."""

    def attempt() -> None:
        snapshot = store.read(federation, [])
        _write(store, federation, snapshot, snapshot.lineage)

    retry_conflicts(attempt)


def _write(store: Store, federation: str, snapshot: Snapshot, lineage: Lineage) -> Snapshot:
    record, advanced = snapshot.federation, lineage.advanced()
    store.commit(federation, Change(record.revision, record, {}, (), advanced, lineage.step))
    return replace(snapshot, lineage=advanced)
