"""The contract that every reputation store keeps."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from fedwarden.errors import ConflictError, UnavailableError
from fedwarden.stores.records import Change, Entry, Snapshot
from fedwarden.verdicts import Screening

FORMAT_VERSION = 2
"""Of both the SQLite and the Redis store. `migrations` lists the versions."""

_ATTEMPTS = 100
_T = TypeVar("_T")


class Store(Protocol):
    """Reputations and history, by federation. Safe to share between threads and processes.

    It keeps the whole history, unless it is given a `retention`: then that many entries, and the
    operators' actions before them. A request id is remembered as long as its entry.

    A store that cannot be reached or written raises `UnavailableError`.
    """

    def read(
        self,
        federation: str,
        client_ids: Sequence[str],
        request_id: str = "",
        *,
        brief: bool = False,
    ) -> Snapshot:
        """The federation, the given clients and the review recorded under `request_id`.

        The federation's record and lineage are read together and no later than the rest, so a
        commit that builds on the snapshot conflicts if any part of it was out of date. A `brief`
        one is enough for standings: its records have no memory, and its screenings no embedding.
        """

    def commit(self, federation: str, change: Change) -> None:
        """Write the whole change, or raise `ConflictError` and write none of it."""

    def record_screening(self, federation: str, client_id: str, screening: Screening) -> None:
        """Replace a client's screening. It leaves the revision alone, so joins never conflict."""

    def client_ids(self, federation: str, after: str = "", limit: int = 1000) -> list[str]:
        """The clients with a record or a screening, in the order of their UTF-8 bytes."""

    def history(self, federation: str, after: int = 0, limit: int = 100) -> list[Entry]:
        """The retained entries whose revision is above `after`, oldest first."""

    def close(self) -> None:
        """Release connections."""


def conflict(federation: str, revision: int, change: Change) -> ConflictError:
    """The error for a change that was built on another state than the stored one."""
    if revision == change.expected_revision:
        return ConflictError(f"The lineage of federation {federation!r} has moved on.")
    return ConflictError(
        f"Federation {federation!r} is at revision {revision}, not {change.expected_revision}."
    )


def retry_conflicts(attempt: Callable[[], _T]) -> _T:
    """Run a read-then-commit again while other writers get in between."""
    for _ in range(_ATTEMPTS):
        try:
            return attempt()
        except ConflictError:
            continue
    raise UnavailableError(f"Other writers changed the federation {_ATTEMPTS} times in a row.")
