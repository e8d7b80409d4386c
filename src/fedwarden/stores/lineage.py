"""Which history a federation's record is, so that a reader can tell when it went backwards.

A reader keeps the `Position` that it last saw. A store that came back empty, from an older copy
or from another run does not cover that position, even once it has grown again.
"""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace

MARKS = 256
"""A reader that is more steps behind is checked by the identity and the counts alone."""
_FORMER = 64
_MISSED = 16


@dataclass(frozen=True)
class Position:
    """How far a record had come when it was read. Every record covers the default."""

    identity: str = ""
    revision: int = 0
    step: int = 0
    mark: int = 0
    last_review: str = ""

    def follows(self, other: "Position") -> bool:
        """Whether it is further along under the same identity."""
        further = (self.revision, self.step) > (other.revision, other.step)
        return further and self.identity == other.identity


@dataclass(frozen=True)
class Lineage:
    """The fields of the message `Lineage`. The default is a record that has no identity yet."""

    identity: str = ""
    step: int = 0
    marks: tuple[int, ...] = ()
    last_review: str = ""
    former: tuple[str, ...] = ()
    missed: tuple[Position, ...] = ()
    replaced: tuple[int, ...] = ()

    def position(self, revision: int) -> Position:
        mark = self.marks[-1] if self.marks else 0
        return Position(self.identity, revision, self.step, mark, self.last_review)

    def covers(self, revision: int, seen: Position) -> bool:
        """Whether the record, at this revision, has all that a reader saw, or is excused."""
        if seen.identity in self.former or seen.mark in self.replaced:
            return True
        back = self.step - seen.step
        if seen.identity not in ("", self.identity) or revision < seen.revision or back < 0:
            return False
        return back >= len(self.marks) or self.marks[-1 - back] == seen.mark

    def advanced(self) -> "Lineage":
        """One step further, which no other copy of the record will take in the same way."""
        return replace(
            self,
            identity=self.identity or secrets.token_hex(8),
            step=self.step + 1,
            marks=(*self.marks, secrets.randbits(32))[-MARKS:],
        )

    def missing(self, revision: int, positions: Iterable[Position]) -> "Lineage":
        """Noting the furthest of each identity's positions that the record does not cover."""
        furthest = {each.identity: each for each in self.missed}
        for each in positions:
            known = furthest.get(each.identity)
            if not self.covers(revision, each) and (known is None or each.follows(known)):
                furthest[each.identity] = each
        return replace(self, missed=tuple(furthest.values())[:_MISSED])

    def accepted(self) -> "Lineage":
        """A new identity, which every reader takes on whatever it saw of the lost history."""
        lost = {each.identity for each in self.missed} | ({self.identity} - {""})
        former = (*self.former, *sorted(lost))[-_FORMER:]
        return Lineage(step=self.step, former=former, replaced=self.replaced).advanced()
