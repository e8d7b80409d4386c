"""The rules of a round: who is selected, and when it closes. No transport, disk or clock."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from fedwarden.verdicts import Standing


@dataclass(frozen=True)
class RoundRules:
    """How a federation's rounds are run. The settings of the same names describe the fields."""

    clients_per_round: int
    quorum: int
    min_clients: int
    deadline_seconds: float
    seed: int
    max_updates: int

    def sample(self, number: int, client_ids: Iterable[str], count: int) -> list[str]:
        """A seeded sample for round `number`, whatever the order of the candidates."""
        return heapq.nsmallest(count, client_ids, key=lambda name: self._hash(number, name))

    def training_seed(self, number: int, client_id: str) -> int:
        """32 bits, which every framework accepts as a seed."""
        return int.from_bytes(self._hash(number, client_id)[-4:])

    def select(self, number: int, standings: Mapping[str, Standing]) -> list[str]:
        """The clients of a round: active ones and, in addition, as many on probation."""
        active = self.sample(number, _having(Standing.ACTIVE, standings), self.clients_per_round)
        room = min(self.clients_per_round, self.max_updates - len(active))
        return active + self.sample(number, _having(Standing.PROBATION, standings), room)

    def too_few_joined(self, joined: int) -> str:
        """Why the first round cannot open yet, or nothing if it can."""
        if joined >= self.min_clients:
            return ""
        return f"{joined} of the {self.min_clients} workers that start a federation have joined."

    def start_problem(self, joined: int, seconds: float) -> str:
        """Advice for when the first round has waited a whole deadline for workers to join."""
        if joined >= self.min_clients or seconds < self.deadline_seconds:
            return ""
        return (
            f"Round 1 cannot open: {self.too_few_joined(joined)} Start the others, or lower "
            "aggregator.min_clients and restart the aggregator."
        )

    def too_few_active(self, standings: Mapping[str, Standing]) -> str:
        """Why the connected clients cannot make a quorum, or nothing if they can."""
        counts = Counter(standings.values())
        if counts[Standing.ACTIVE] >= self.quorum:
            return ""
        return (
            f"The quorum is {self.quorum} active workers and {counts[Standing.ACTIVE]} are "
            f"connected, beside {counts[Standing.PROBATION]} on probation, "
            f"{counts[Standing.EXCLUDED]} excluded and {counts[Standing.BANNED]} banned."
        )

    def quorum_problem(self, number: int, able: int) -> str:
        """Advice for when only `able` workers can count in a round. Empty if they suffice."""
        if able >= self.quorum:
            return ""
        return (
            f"Round {number} cannot reach its quorum of {self.quorum}: the active workers that are "
            f"connected or have sent number {able}. Start or add a worker, take one back with "
            "`fedwarden pardon CLIENT`, or lower aggregator.quorum and restart the aggregator."
        )

    def _hash(self, number: int, client_id: str) -> bytes:
        return hashlib.sha256(f"{self.seed}:{number}:{client_id}".encode()).digest()


class OpenRound:
    """One round, from its selection until its set of updates is sealed for review.

    Times are seconds on any monotonic clock.
    """

    def __init__(
        self, rules: RoundRules, number: int, request_id: str, selected: Iterable[str], now: float
    ) -> None:
        self.number, self.opened = number, now
        self.request_id = request_id
        """Names this attempt at the round, to workers and to the detector."""
        self.received: set[str] = set()
        self.sealed = False
        self.selected: dict[str, Standing] = {}
        self.gone: set[str] = set()
        """Workers that stopped calling before they took the task. They may still come back."""
        self._awaited: set[str] = set()
        self._rules = rules
        self._deadline = now + rules.deadline_seconds
        self.invite(selected, now)

    def awaits(self, client_id: str) -> bool:
        """Whether an update from this client would be taken now."""
        return not self.sealed and client_id in self._awaited

    def invite(self, client_ids: Iterable[str], now: float) -> None:
        self._next_invitation = now + self._rules.deadline_seconds
        for client_id in client_ids:
            self.selected[client_id] = Standing.ACTIVE
            self._awaited.add(client_id)

    def receive(self, client_id: str) -> None:
        self.received.add(client_id)
        self._awaited.discard(client_id)

    def observe(self, standings: Mapping[str, Standing]) -> bool:
        """Learn standings, which a ban, a pardon or a screening can change within a round.

        Returns whether a client that was passed over is awaited again.
        """
        readmitted = False
        for client_id, standing in standings.items():
            if client_id not in self.selected:
                continue
            self.selected[client_id] = standing
            if standing.eligible and client_id not in self.received:
                readmitted |= client_id not in self._awaited
                self._awaited.add(client_id)
            else:
                self._awaited.discard(client_id)
        return readmitted

    def may_close(self, now: float) -> bool:
        """With a quorum, once everyone has sent or the deadline has passed."""
        if self._awaited - self.gone and now < self._deadline:
            return False
        return self._count_active(self.received) >= self._rules.quorum

    def shortfall(self, now: float) -> int:
        """How many more clients to invite, so that a quorum stays within reach.

        They stand in for clients that lost their standing and, once in each deadline's length,
        for those that have not answered, who may still send.
        """
        expected = self._count_active(self.received)
        if now < self._next_invitation:
            expected += self._count_active(self._awaited - self.gone)
        room = self._rules.max_updates - len(self.selected)
        return max(0, min(self._rules.quorum - expected, room))

    def substitutes(self, standings: Mapping[str, Standing], now: float) -> list[str]:
        """Those of the connected clients that should make up the shortfall."""
        others = (name for name in _having(Standing.ACTIVE, standings) if name not in self.selected)
        return self._rules.sample(self.number, others, self.shortfall(now))

    def quorum_problem(self, connected: Collection[str], now: float) -> str:
        """After the substitutes are invited: what to do if the quorum cannot be reached.

        A worker makes no calls while it trains, so it counts until it is both overdue and absent.
        """
        awaited = self._awaited - self.gone
        expected = awaited if now < self._next_invitation else awaited & set(connected)
        advice = self._rules.quorum_problem(
            self.number, self._count_active(self.received | expected)
        )
        if advice and expected != awaited:
            advice += " If the silent ones are still training, raise aggregator.deadline_seconds."
        return advice

    def why_open(self, now: float) -> str:
        """What the round is waiting for, in a sentence."""
        left = self._deadline - now
        return (
            f"{len(self.received)} of {len(self.selected)} updates are in, and "
            f"{self._count_active(self.received)} count toward the quorum of "
            f"{self._rules.quorum}; the deadline "
            + (f"is in {left:.0f} s." if left > 0 else "has passed.")
        )

    def _count_active(self, client_ids: Iterable[str]) -> int:
        return sum(self.selected[name] is Standing.ACTIVE for name in client_ids)


def _having(standing: Standing, standings: Mapping[str, Standing]) -> list[str]:
    return [name for name, found in standings.items() if found is standing]
