"""Detecting that a store went back in time: writes advance its lineage, and reads check it."""

from collections.abc import Sequence
from dataclasses import replace

from fedwarden.stores.base import Store
from fedwarden.stores.bookmark import Bookmark
from fedwarden.stores.data_loss import raise_if_on_hold, read_checked
from fedwarden.stores.delegating import DelegatingStore
from fedwarden.stores.lineage import Position
from fedwarden.stores.records import Change, Snapshot
from fedwarden.verdicts import Ruling


class RollbackDetector(DelegatingStore):
    """A `Store` that remembers how far each federation in `store` has come.

    So a loss is noticed for callers that keep no position too, for as long as this process runs.
    A federation on hold can be read and an operator can act on it, but it takes no review.
    """

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._bookmarks: dict[str, Bookmark] = {}

    def read(
        self,
        federation: str,
        client_ids: Sequence[str],
        request_id: str = "",
        *,
        brief: bool = False,
    ) -> Snapshot:
        seen = self._seen(federation)
        snapshot = read_checked(
            self.store,
            federation,
            seen,
            lambda: self.store.read(federation, client_ids, request_id, brief=brief),
        )
        self._remember(federation, seen, snapshot)
        return snapshot

    def commit(self, federation: str, change: Change) -> None:
        if change.lineage is None:
            change = self._with_next_lineage(federation, change)
        seen = self._seen(federation)
        self.store.commit(federation, change)
        if change.lineage and change.lineage.covers(change.federation.revision, seen):
            self._remember(federation, seen, Snapshot(change.federation, lineage=change.lineage))

    def _with_next_lineage(self, federation: str, change: Change) -> Change:
        before = self.read(federation, [])
        lineage = before.lineage.advanced()
        for entry in change.entries:
            if isinstance(entry.event, Ruling):
                raise_if_on_hold(federation, before)
                lineage = replace(lineage, last_review=entry.event.request_id)
        return replace(change, lineage=lineage, expected_step=before.lineage.step)

    def _seen(self, federation: str) -> Position:
        bookmark = self._bookmarks.get(federation)
        return bookmark.position if bookmark else Position()

    def _remember(self, federation: str, seen: Position, snapshot: Snapshot) -> None:
        # A name that was only asked about takes no memory.
        if (found := snapshot.position) and found != Position():
            self._bookmarks.setdefault(federation, Bookmark()).advance(seen, found)
