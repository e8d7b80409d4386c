"""What is remembered between rounds: of each client, of the federation, and as history."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from fedwarden.stores.beta import Beta
from fedwarden.stores.lineage import Lineage, Position
from fedwarden.verdicts import Ruling, Screening, Standing

Memory: TypeAlias = Mapping[str, bytes]
"""A policy's own state, in a form that it chooses and gives a version."""


@dataclass(frozen=True)
class ClientRecord:
    """One client's reputation. The default is a client that was never reviewed."""

    counters: Beta = field(default_factory=Beta)
    reviews: int = 0
    excluded_from: int | None = None
    """The first round in which it is excluded."""
    probation_from: int | None = None
    """The round from which its exclusion turns into probation."""
    banned: bool = False
    memory: Memory = field(default_factory=dict)
    """The policy's own state for this client."""
    vouched: bool = False
    """Whether an operator vouches for its data, which the clean set may not cover."""
    revoked: bool = False
    """Whether its certificate is revoked, which keeps it out as a ban does."""

    def screened_out(self, screening: Screening | None) -> bool:
        """Whether the screen keeps it out. Vouching for a client overrules the screen."""
        return screening is not None and not screening.accepted and not self.vouched

    def standing(self, round_number: int, screening: Screening | None = None) -> Standing:
        """Its standing in a round. Needs no policy, so every reader gives the same answer."""
        if self.banned or self.revoked:
            return Standing.BANNED
        if self.screened_out(screening):
            return Standing.EXCLUDED
        if self.excluded_from is None or round_number < self.excluded_from:
            return Standing.ACTIVE
        if self.probation_from is not None and round_number >= self.probation_from:
            return Standing.PROBATION
        return Standing.EXCLUDED


@dataclass(frozen=True)
class FederationRecord:
    """A federation's own state. The default is a federation with no history."""

    revision: int = 0
    """The number of commits so far."""
    rounds: int = 0
    """The number of reviews so far."""
    policy: str = ""
    memory_version: int = 0
    """The version of that policy's state, here and in the clients' records."""
    memory: Memory = field(default_factory=dict)


@dataclass(frozen=True)
class Action:
    """What an operator did to a client: `kind` is "ban", "pardon", "vouch" or "unvouch".

    The aggregator records "revoke" and "reinstate", as a client's certificate is revoked and as it
    shows a valid one again.
    The detector records "enforce" or "observe", for no client, when it starts in another mode.
    The kind "accept" names no client: the operator went on without what the store had lost.
    """

    kind: str
    client_id: str
    operator: str
    reason: str


@dataclass(frozen=True)
class Entry:
    """One event of a federation's history."""

    revision: int
    """The federation's revision that this event made."""
    time: float
    """Seconds since the Unix epoch."""
    event: Ruling | Action
    digest: str = ""
    """For a review, a hash of its content, which tells a retry from a reused request id.

    If it repaired updates, a slash and a hash of the clean set follow.
    """
    evidence_version: int = 0
    """For a review, its policy's `evidence_version`."""


@dataclass(frozen=True)
class Snapshot:
    """A federation and some of its clients. Unknown clients are left out of the mappings."""

    federation: FederationRecord
    clients: Mapping[str, ClientRecord] = field(default_factory=dict)
    screenings: Mapping[str, Screening] = field(default_factory=dict)
    recorded: Entry | None = None
    """The review under the request id that was asked for, if there is one."""
    lineage: Lineage = field(default_factory=Lineage, compare=False)

    @property
    def position(self) -> Position | None:
        """What a reader should remember. There is none while the federation is on hold."""
        return None if self.lineage.missed else self.lineage.position(self.federation.revision)

    def client(self, client_id: str) -> ClientRecord:
        return self.clients.get(client_id) or ClientRecord()

    def knows(self, client_id: str) -> bool:
        """A mistyped id that was banned and pardoned leaves a blank record, and is no client."""
        return client_id in self.screenings or self.client(client_id) != ClientRecord()

    def standing(self, client_id: str) -> Standing:
        """The client's standing in the coming round."""
        screening = self.screenings.get(client_id)
        return self.client(client_id).standing(self.federation.rounds + 1, screening)


@dataclass(frozen=True)
class Change:
    """One atomic write. It applies only if the stored revision is `expected_revision`."""

    expected_revision: int
    federation: FederationRecord
    """The next state, with a higher revision unless it restores, or has a lineage and no entry."""
    clients: Mapping[str, ClientRecord] = field(default_factory=dict)
    entries: tuple[Entry, ...] = ()
    lineage: Lineage | None = None
    """The next lineage, which also needs the stored one to be at `expected_step`."""
    expected_step: int = 0
    restores: bool = False
    """Whether the entries replace the history."""
