"""Whether a federation enforces its verdicts or only observes, as its history tells."""

import time
from dataclasses import replace

from fedwarden.stores.base import Store, retry_conflicts
from fedwarden.stores.records import Action, Change, Entry
from fedwarden.verdicts import Ruling

_KINDS = {True: "enforce", False: "observe"}


def enforced_after(entry: Entry) -> bool | None:
    """None for an entry that says nothing of it."""
    if isinstance(entry.event, Ruling):
        return entry.event.enforced
    return next((mode for mode, kind in _KINDS.items() if kind == entry.event.kind), None)


def record_mode(store: Store, federation: str, *, enforced: bool) -> None:
    """Note a change of mode, so that readers need not wait for the next review to learn of it.

    Nothing is written before the first review, or while the federation is on hold.
    """

    def attempt() -> None:
        stored = store.read(federation, [], brief=True)
        record, revision = stored.federation, stored.federation.revision
        if stored.lineage.missed or not record.rounds:
            return
        backwards = (
            e for at in reversed(range(revision)) for e in store.history(federation, at, 1)
        )
        modes = (mode for mode in map(enforced_after, backwards) if mode is not None)
        if next(modes, enforced) != enforced:
            why = f"It was started with observe_only = {str(not enforced).lower()}."
            entry = Entry(revision + 1, time.time(), Action(_KINDS[enforced], "", "detector", why))
            following = replace(record, revision=revision + 1)
            store.commit(federation, Change(revision, following, {}, (entry,)))

    retry_conflicts(attempt)
