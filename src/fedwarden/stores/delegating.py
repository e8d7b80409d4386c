"""The base of the stores that add something to another."""

from collections.abc import Sequence

from fedwarden.stores.base import Store
from fedwarden.stores.records import Change, Entry, Snapshot
from fedwarden.verdicts import Screening


class DelegatingStore:
    """A `Store` that passes every call to `store`."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def read(
        self,
        federation: str,
        client_ids: Sequence[str],
        request_id: str = "",
        *,
        brief: bool = False,
    ) -> Snapshot:
        return self.store.read(federation, client_ids, request_id, brief=brief)

    def commit(self, federation: str, change: Change) -> None:
        self.store.commit(federation, change)

    def record_screening(self, federation: str, client_id: str, screening: Screening) -> None:
        self.store.record_screening(federation, client_id, screening)

    def client_ids(self, federation: str, after: str = "", limit: int = 1000) -> list[str]:
        return self.store.client_ids(federation, after, limit)

    def history(self, federation: str, after: int = 0, limit: int = 100) -> list[Entry]:
        return self.store.history(federation, after, limit)

    def close(self) -> None:
        self.store.close()
