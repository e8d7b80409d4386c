"""What the policy remembers of its search: a lead for each class, and the confirmed triggers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.policies.hardened.memory import recall
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array
from fedwarden.triggers.trigger import Key, Lead, Trigger, strongest

if TYPE_CHECKING:
    from fedwarden.triggers.spaces import Space

MAX_LEADS = 16
"""With more classes, they take turns."""
TURN = 10
"""The rounds for which a class is searched at least, and for which a trigger is unlearnt."""
MIN_CANDIDATES = 6
"""With few classes each has several, since an update is compared across triggers."""
MAX_CONFIRMED = 4


@dataclass(frozen=True)
class Confirmed:
    """A trigger that a client was seen to teach."""

    trigger: Trigger
    peak: float
    """The most that any client has taught it."""
    due: int = TURN + TURN // 2
    """The rounds until its unlearning ends. That begins late, because it blunts the probe, and
    teachers who have not been caught by then may never be."""

    def after_round(self, teaching: float, relapsed: bool) -> "Confirmed":
        """If it works again, unlearning resumes."""
        due = max(self.due - 1, TURN // 2 * relapsed)
        return Confirmed(self.trigger, max(self.peak, teaching), due)


@dataclass(frozen=True)
class Watchlist:
    """It starts afresh if the classes or the inputs' size change."""

    shape: tuple[int, int]
    """The number of classes, and the size of a saliency."""
    leads: Sequence[Lead]
    confirmed: Sequence[Confirmed]
    successes: Mapping[Key, float]
    """By a trigger's key: its recent success, or that at which it was confirmed."""

    @classmethod
    def recall(cls, memory: Memory, space: "Space") -> "Watchlist":
        classes, size = shape = space.clean.classes, space.size
        if tuple(recall(memory, "searched")) != shape:
            fresh = [Lead(k, np.zeros(size, np.float32)) for k in range(min(classes, MAX_LEADS))]
            return cls(shape, fresh, (), {})
        leads = []
        for figures in _unpacked(recall(memory, "leads")):
            (places, values), saliency = np.split(figures[4:], 2), np.zeros(size, np.float32)
            saliency[places.astype(int)] = values
            leads.append(Lead(int(figures[0]), saliency, int(figures[1]), *figures[2:4]))
        confirmed = [
            Confirmed(Trigger.read(one[2:]), one[0], int(one[1]))
            for one in _unpacked(recall(memory, "confirmed"))
        ]
        return cls(shape, leads, confirmed, by_key(recall(memory, "successes")))

    @property
    def memory(self) -> dict[str, Array]:
        places = [strongest(np.abs(lead.saliency)) for lead in self.leads]
        leads = [
            np.concatenate([(x.target, x.age, x.suspicion, x.area), own, x.saliency[own]])
            for x, own in zip(self.leads, places, strict=True)
        ]
        return {
            "searched": np.array(self.shape),
            "leads": _packed(leads),
            "confirmed": _packed(
                [np.array([one.peak, one.due, *one.trigger.figures]) for one in self.confirmed]
            ),
            "successes": np.array([(*key, value) for key, value in self.successes.items()]),
        }

    def triggers(self, space: "Space") -> list[Trigger]:
        """Those to measure: the confirmed ones, and then the candidates."""
        found, wanted = (
            [one.trigger for one in self.confirmed],
            math.ceil(MIN_CANDIDATES / len(self.leads)),
        )
        for lead in self.leads:
            taken = [one.tag for one in found if one.target == lead.target]
            found += space.triggers(lead, wanted, taken)
        return found

    def unlearning(self, median_norm: float) -> dict[Trigger, float]:
        """The norm of each trigger's step. Together they fall from one median update's to 0."""
        due = [one for one in self.confirmed if 0 < one.due <= TURN]
        return {one.trigger: median_norm * one.due / TURN / len(due) for one in due}

    def after_round(
        self, suspicion: Mapping[int, float], successes: Mapping[int, float]
    ) -> "Watchlist":
        """Where classes take turns, the leads that are old and least suspect make room."""
        classes, size = self.shape
        leads = [
            one.after_round(suspicion[one.target], successes[one.target]) for one in self.leads
        ]
        old = [x for x in sorted(leads, key=lambda x: x.suspicion)[:-1] if x.age >= TURN]
        for lead in old[: min(classes - len(leads), math.ceil(len(leads) / TURN))]:
            targets = [one.target for one in leads]
            waiting = (k % classes for k in range(targets[-1], targets[-1] + classes))
            target = next(k for k in waiting if k not in targets)
            leads.remove(lead)
            leads.append(Lead(target, np.zeros(size, np.float32)))
        return replace(self, leads=leads)


def by_key(figures: Array) -> dict[Key, float]:
    """From stored triples of a trigger's key and a value."""
    return {(int(a), int(b)): value for a, b, value in figures.reshape(-1, 3).tolist()}


def _packed(lists: Sequence[Array]) -> Array:
    """Their number, their lengths, and their values."""
    return np.concatenate([[len(lists)], list(map(len, lists)), *lists])


def _unpacked(figures: Array) -> list[Array]:
    lengths, values = np.split(figures[1:], [int(figures[0])])
    return np.split(values, np.cumsum(lengths).astype(int))[:-1]
