"""Which members were heard from lately, and what the silent ones are doing. No clock."""

from collections.abc import Collection, Iterable

from fedwarden.wire.progress import Activity, SilentWorker


class Presence:
    """A worker makes no calls while it works, so its last task explains its silence."""

    def __init__(self, members: Iterable[str], absent_after: float, now: float) -> None:
        self._last_seen = dict.fromkeys(members, now)
        self.unheard = set(self._last_seen)
        """The members that have not called since the aggregator started."""
        self._tasks: dict[str, tuple[Activity, int]] = {}
        self._absent_after = absent_after
        self._left: set[str] = set()

    def mark_seen(
        self, client_id: str, now: float, task: tuple[Activity, int] | None = None
    ) -> None:
        """`task` is the work that the member has just been given, and its round."""
        self.forget(client_id)
        self._last_seen[client_id] = now
        if task:
            self._tasks[client_id] = task

    def mark_gone(self, client_id: str, now: float) -> None:
        """A worker has said that it stops, so it is absent without the usual wait."""
        if client_id in self._last_seen:
            self.mark_seen(client_id, now - self._absent_after - 1)
        self._left.add(client_id)

    def accounted_for(self) -> int:
        """How many workers have joined, or have said that they cannot."""
        return len(self._last_seen.keys() | self._left)

    def forget(self, client_id: str) -> None:
        self._last_seen.pop(client_id, None)
        self._tasks.pop(client_id, None)
        self.unheard.discard(client_id)

    def expected(self, now: float) -> list[str]:
        """Who can be selected. A restart leaves time to reconnect, so it changes no selection."""
        return [name for name, seen in self._last_seen.items() if now - seen < self._absent_after]

    def connected(self, now: float) -> set[str]:
        return set(self.expected(now)) - self.unheard

    def gone(self, now: float) -> set[str]:
        """Those that have stopped calling, and hold no task."""
        return self._last_seen.keys() - self.expected(now) - self._tasks.keys()

    def silent(
        self, now: float, deadline_seconds: float, revoked: Collection[str]
    ) -> list[SilentWorker]:
        """The members that are not asking for work, longest silence first."""
        reasons = dict.fromkeys(self.gone(now) | self.unheard, (Activity.ABSENT, 0)) | self._tasks
        reasons |= dict.fromkeys(self._last_seen.keys() & revoked, (Activity.REVOKED, 0))
        found = []
        for name, (activity, number) in reasons.items():
            seconds = now - self._last_seen[name]
            overdue = number > 0 and seconds >= deadline_seconds
            found.append(SilentWorker(name, activity, number, seconds, overdue))
        return sorted(found, key=lambda each: (-each.seconds, each.client_id))
