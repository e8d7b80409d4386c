"""The rounds as the workers, the checkpoints and `rollback` count them.

A store counts reviews, and never goes back. An aggregator does, after a rollback or in a new run,
and names its round in each request id. Where another stack asks, a review is its own round.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from fedwarden.verdicts import Ruling
from fedwarden.wire.progress import Phase, Status
from fedwarden.wire.request_ids import REQUEST_ID


class Fate(StrEnum):
    """What has become of a round."""

    STANDS = ""
    UNDONE = "undone"
    EARLIER_RUN = "earlier run"

    @property
    def note(self) -> str:
        """To put after the round's number."""
        return f" ({self})" if self else ""


@dataclass(frozen=True)
class Start:
    """A review from which the rounds count on, one for each review."""

    review: int
    number: int
    run: str | None
    """None where another stack asks for the reviews."""

    @classmethod
    def of(cls, ruling: Ruling) -> "Start":
        if asked := REQUEST_ID.fullmatch(ruling.request_id):
            return cls(ruling.round, int(asked["round"]), asked["run"])
        return cls(ruling.round, ruling.round, None)

    def number_of(self, review: int) -> int:
        return self.number + review - self.review


def restart_after(last: Ruling, status: Status) -> Start | None:
    """The coming review, if the aggregator has gone back since the `last` one.

    The status must have been read after that review.
    """
    asked = REQUEST_ID.fullmatch(last.request_id)
    reached = status.finished_rounds + (status.phase is Phase.REVIEWING)
    if not asked or status.problem or int(asked["round"]) <= reached:
        return None
    afresh = not status.finished_rounds and int(asked["round"]) >= int(asked["planned"])
    return Start(last.round + 1, status.finished_rounds + 1, "" if afresh else asked["run"])


class Numbering:
    """Takes reviews oldest first. It grows with the rollbacks, and not with the reviews."""

    def __init__(self, rulings: Iterable[Ruling] = (), restart: Start | None = None) -> None:
        self._past: list[Start] = []
        self.restart = restart
        """A rollback that no review has followed yet."""
        for ruling in rulings:
            self.add(ruling)

    def add(self, ruling: Ruling) -> None:
        new, old = Start.of(ruling), self._past[-1] if self._past else None
        if not old or (old.number_of(new.review), old.run) != (new.number, new.run):
            self._past.append(new)

    def number(self, review: int) -> int:
        """A review that is yet to come has the number that it will get."""
        return max(1, self._from(review)[0].number_of(review))

    def fate(self, review: int) -> Fate:
        own, *later = self._from(review)
        again = next((each for each in later if each.number <= own.number_of(review)), None)
        if again is None:
            return Fate.STANDS
        return Fate.UNDONE if again.run == own.run else Fate.EARLIER_RUN

    def name(self, review: int) -> str:
        """Such as "103" or "103 (undone)"."""
        return f"{self.number(review)}{self.fate(review).note}"

    def stretches(self, first: int, last: int) -> Iterator[range]:
        """These reviews, in runs that are numbered consecutively and share their fate."""
        starts = self._from(first)
        cuts = {first, *(each.review for each in starts)}
        cuts |= {a.review + b.number - a.number for a in starts for b in starts}
        begun = first
        for cut in sorted(each for each in cuts if first < each <= last):
            if (self.number(cut) - 1, self.fate(cut)) != (self.number(cut - 1), self.fate(cut - 1)):
                yield range(begun, cut)
                begun = cut
        if begun <= last:
            yield range(begun, last + 1)

    def _from(self, review: int) -> list[Start]:
        """The start that numbers a review, and those after it."""
        starts = [*(self._past or [Start(1, 1, None)]), *filter(None, [self.restart])]
        return starts[max(0, bisect_right(starts, review, key=lambda each: each.review) - 1) :]
