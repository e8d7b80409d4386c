"""What an operator does to a store: ban, pardon, vouch, revoke, export, import, accept a loss."""

import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from fedwarden.errors import InputError
from fedwarden.stores import archive
from fedwarden.stores.base import Store, retry_conflicts
from fedwarden.stores.beta import Beta
from fedwarden.stores.data_loss import hold_reason
from fedwarden.stores.lineage import MARKS, Lineage
from fedwarden.stores.records import Action, Change, ClientRecord, Entry, Snapshot
from fedwarden.updates import check_id

_REVOKE = "revoke", "Its certificate is on the revocation list."
_REINSTATE = "reinstate", "It has called with a valid certificate."


def ban(store: Store, federation: str, client_id: str, *, operator: str, reason: str) -> None:
    """Keep a client out until it is pardoned. A review under way starts again and sees the ban."""
    _act(store, federation, Action("ban", client_id, operator, reason))


def pardon(store: Store, federation: str, client_id: str, *, operator: str, reason: str) -> None:
    """Lift a ban or the policy's exclusion, and forgive bad rounds. Good ones still count.

    A refusal by the screen stands until the client passes it or is vouched for. With nothing to
    pardon, as when the call is repeated, nothing is written.
    """
    snapshot = _known(store, federation, client_id)
    if pardonable(snapshot, client_id):
        _act(store, federation, Action("pardon", client_id, operator, reason))


def pardonable(snapshot: Snapshot, client_id: str) -> bool:
    """Whether the client is kept out, or has bad rounds that a pardon would forgive."""
    record = snapshot.client(client_id)
    return _pardoned(record) != record or not (
        record.revoked or snapshot.standing(client_id).eligible
    )


def vouch(
    store: Store,
    federation: str,
    client_id: str,
    *,
    operator: str,
    reason: str,
    withdraw: bool = False,
) -> None:
    """Declare a client's data sound, so that only signs of forgery and the bounds apply to it.

    It overrules the screen and forgives as a pardon does, but lifts no ban. The client need not
    have joined. The mark outlasts bans and pardons: only `withdraw` removes it. A call that changes
    nothing writes nothing.
    """
    check_id(client_id)
    if withdraw:
        snapshot, kind = _known(store, federation, client_id), "unvouch"
    else:
        snapshot, kind = store.read(federation, [client_id]), "vouch"
    if _EDITS[kind](record := snapshot.client(client_id)) != record:
        _act(store, federation, Action(kind, client_id, operator, reason))


def record_revocations(store: Store, federation: str, revoked: Mapping[str, bool]) -> None:
    """Record whether each client's certificate is revoked. Only a change is written."""
    snapshot = store.read(federation, list(revoked), brief=True)
    for client_id, now in revoked.items():
        if now != snapshot.client(client_id).revoked:
            kind, reason = _REVOKE if now else _REINSTATE
            _act(store, federation, Action(kind, client_id, "aggregator", reason))


def _vouched(record: ClientRecord) -> ClientRecord:
    return replace(_pardoned(record), banned=record.banned, vouched=True)


def _known(store: Store, federation: str, client_id: str) -> Snapshot:
    check_id(client_id)
    snapshot = store.read(federation, [client_id])
    if not snapshot.clients and not snapshot.screenings:
        raise InputError(f"Federation {federation!r} knows no client {client_id!r}.")
    return snapshot


def _pardoned(record: ClientRecord) -> ClientRecord:
    old, newcomer = record.counters, Beta()
    if record.excluded_from is None and old.beta <= min(old.alpha, newcomer.beta):
        return replace(record, banned=False)
    # The policy's state goes too, or the same evidence would exclude the client again.
    counters = Beta(max(old.alpha, newcomer.alpha), min(old.beta, newcomer.beta))
    return ClientRecord(counters, record.reviews, vouched=record.vouched, revoked=record.revoked)


_EDITS: dict[str, Callable[[ClientRecord], ClientRecord]] = {
    "ban": lambda record: replace(record, banned=True),
    "pardon": _pardoned,
    "vouch": _vouched,
    "unvouch": lambda record: replace(record, vouched=False),
    "revoke": lambda record: replace(record, revoked=True),
    "reinstate": lambda record: replace(record, revoked=False),
}


def export_federation(store: Store, federation: str) -> str:
    """Everything that the store holds on a federation, at one revision, as versioned JSON."""
    snapshot = retry_conflicts(lambda: archive.whole_snapshot(store, federation))
    # A scheduled export would otherwise overwrite the backup that is needed now.
    if why := hold_reason(federation, snapshot):
        raise InputError(f"Nothing is exported. {why}")
    revision = snapshot.federation.revision
    if not revision and not snapshot.screenings:
        raise InputError(f"The store holds nothing on a federation {federation!r}.")
    return archive.write_archive(snapshot, archive.whole_history(store, federation, revision))


def import_federation(store: Store, federation: str, text: str) -> None:
    """Load an export into a federation that has no history, or in the place of one on hold.

    The hold ends if the export has all that was seen in the store. The reputations are written
    last and at once: an interrupted import can be run again.
    """
    snapshot, entries = archive.read_archive(text)

    def attempt() -> None:
        stored = store.read(federation, [])
        change = Change(stored.federation.revision, snapshot.federation, snapshot.clients, entries)
        change = replace(change, lineage=snapshot.lineage, expected_step=stored.lineage.step)
        if stored.lineage.missed:
            change = replace(change, lineage=_restored_lineage(stored, snapshot), restores=True)
            change = _replacing_stored_state(store, federation, change, snapshot)
        elif change.expected_revision:
            raise InputError(
                f"Federation {federation!r} already has a history (revision "
                f"{change.expected_revision}): import into an empty store or under another name."
            )
        for name, screening in snapshot.screenings.items():
            store.record_screening(federation, name, screening)
        if change.federation.revision or (change.lineage and change.lineage.identity):
            store.commit(federation, change)

    retry_conflicts(attempt)


def _restored_lineage(stored: Snapshot, export: Snapshot) -> Lineage:
    """The export's lineage, which still misses whatever readers saw after the export was made."""
    held, own = stored.lineage, export.lineage
    restored = own.missing(export.federation.revision, held.missed).advanced()
    related = held.identity in {own.identity, *(each.identity for each in held.missed)}
    if related and restored.missed and export.federation.rounds < stored.federation.rounds:
        raise InputError(
            f"The export has {export.federation.rounds} reviews, and the store still has "
            f"{stored.federation.rounds}: import a newer one, or accept the store as it is."
        )
    return replace(restored, replaced=(*held.replaced, *held.marks)[-MARKS:])


def _replacing_stored_state(
    store: Store, federation: str, change: Change, export: Snapshot
) -> Change:
    """Reset the records that the export lacks, and repeat what operators did during the hold."""
    not_exported = set(archive.all_client_ids(store, federation)) - export.screenings.keys()
    clients = dict.fromkeys(not_exported, ClientRecord()) | dict(change.clients)
    history = archive.whole_history(store, federation, change.expected_revision)
    latest = itertools.takewhile(lambda entry: isinstance(entry.event, Action), reversed(history))
    entries, revision = list(change.entries), change.federation.revision
    exported = entries[-1].time if entries else 0
    for entry in reversed(list(latest)):
        action = entry.event
        if isinstance(action, Action) and action.kind in _EDITS and entry.time > exported:
            name, revision = action.client_id, revision + 1
            clients[name] = _EDITS[action.kind](clients.get(name, ClientRecord()))
            entries.append(replace(entry, revision=revision))
    record = replace(change.federation, revision=revision)
    return replace(change, federation=record, clients=clients, entries=tuple(entries))


def accept_loss(store: Store, federation: str, *, operator: str, reason: str) -> None:
    """End a hold, and go on with what the store has. Every reader then takes it as it is."""

    def attempt() -> None:
        stored = store.read(federation, [])
        if not stored.lineage.missed:
            raise InputError(
                f"Federation {federation!r} is not on hold: there is no loss to accept."
            )
        revision = stored.federation.revision
        record = replace(stored.federation, revision=revision + 1)
        entry = Entry(revision + 1, time.time(), Action("accept", "", operator, reason))
        lineage = stored.lineage.accepted()
        change = Change(revision, record, {}, (entry,), lineage, stored.lineage.step)
        store.commit(federation, change)

    retry_conflicts(attempt)


def _act(store: Store, federation: str, action: Action) -> None:
    check_id(action.client_id)
    edit = _EDITS[action.kind]

    def attempt() -> None:
        snapshot = store.read(federation, [action.client_id])
        revision = snapshot.federation.revision
        change = Change(
            expected_revision=revision,
            federation=replace(snapshot.federation, revision=revision + 1),
            clients={action.client_id: edit(snapshot.client(action.client_id))},
            entries=(Entry(revision + 1, time.time(), action),),
        )
        store.commit(federation, change)

    retry_conflicts(attempt)
