"""Reading a federation: its clients, its recent history and its aggregator's progress."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from fedwarden.stores import Store
from fedwarden.stores.archive import all_client_ids
from fedwarden.stores.data_loss import hold_reason
from fedwarden.stores.enforcement import enforced_after
from fedwarden.stores.numbering import Numbering, Start
from fedwarden.stores.records import Entry, Snapshot
from fedwarden.verdicts import Ruling
from fedwarden.wire.progress import Status
from fedwarden_operator.metrics import best_problem

DEFAULT_ROUNDS = 500
RECENT_ENTRIES = 1000
"""How far `status` and `clients` look back, so that they stay quick however long the history is."""
_ENTRIES_PER_CALL = 20
"""Few, since an entry holds a verdict for each of up to thousands of clients."""


@dataclass(frozen=True)
class Overview:
    """A federation at one revision."""

    federation: str
    snapshot: Snapshot = field(repr=False)
    """Every client that has a record or a screening."""
    entries: tuple[Entry, ...] = field(repr=False)
    """The latest reviews and the operators' actions among them, oldest first."""
    progress: Status | None = None
    """Absent where another stack runs the rounds."""
    problems: tuple[str, ...] = ()
    """What holds the federation up, or could not be read."""
    restart: Start | None = None
    """A rollback that no review has followed yet."""
    source: str = ""
    """A sentence on what was read from disk, in place of a service."""

    @classmethod
    def read(
        cls,
        store: Store,
        federation: str = "default",
        *,
        progress: Status | None = None,
        rounds: int = DEFAULT_ROUNDS,
        after: int = 0,
        brief: bool = False,
    ) -> Self:
        """Read the latest `rounds` reviews above the revision `after`, and at least the last.

        `brief` leaves out the embeddings, which only the page needs.
        """
        snapshot = store.read(federation, all_client_ids(store, federation), brief=brief)
        entries: list[Entry] = []
        end, found = snapshot.federation.revision, 0
        while found < rounds and end > (after if found else 0):
            # Actions take revisions too, so one step back may not find enough reviews.
            start = max(0, min(end - 1, max(after, end - (rounds - found))))
            earlier = list(history(store, federation, start, end))
            found += sum(isinstance(entry.event, Ruling) for entry in earlier)
            entries, end = earlier + entries, start if earlier else 0
        # During a hold, the aggregator can only repeat it.
        problem = hold_reason(federation, snapshot) or (progress.problem if progress else "")
        problems = tuple(filter(None, (problem, best_problem(progress) if progress else "")))
        return cls(federation, snapshot, tuple(entries), progress, problems)

    @property
    def client_ids(self) -> list[str]:
        """Also those whose updates were all turned away before a record was made."""
        judged = (name for _, ruling in self.reviews() for name in ruling.verdicts)
        recorded = filter(self.snapshot.knows, self.snapshot.clients)
        return sorted({*recorded, *self.snapshot.screenings, *judged})

    @property
    def latest(self) -> tuple[float, Ruling] | None:
        """The last review, and its time."""
        return max(self.reviews(), key=lambda review: review[1].round, default=None)

    @property
    def observe_only(self) -> bool:
        """Whether the coming review will enforce nothing."""
        modes = (mode for mode in map(enforced_after, reversed(self.entries)) if mode is not None)
        return not next(modes, True)

    @property
    def numbering(self) -> Numbering:
        """Of its own reviews, and of those to come."""
        return Numbering((ruling for _, ruling in self.reviews()), self.restart)

    def reviews(self) -> Iterator[tuple[float, Ruling]]:
        return ((each.time, each.event) for each in self.entries if isinstance(each.event, Ruling))


def history(store: Store, federation: str, after: int, end: int) -> Iterator[Entry]:
    """The retained entries whose revision is above `after` and at most `end`, a page at a time."""
    while after < end:
        page = store.history(federation, after, min(_ENTRIES_PER_CALL, end - after))
        yield from (entry for entry in page if entry.revision <= end)
        after = page[-1].revision if page else end
