"""`backdoor`: a trigger works on the model, and this client teaches it far more than the others.

    suspicion = (1 − excuse) · √success · √(teaching² − natural²) / √(spread² + own²)

- Teaching is the recent mean of an update's cosine with the trigger's direction, less the median
  client's. So a feature that everybody teaches counts for nobody.
- Natural is the same for the class's own clean samples. A trigger resembles its class, so a site
  that is rich in the class teaches both, and a backdoor only the trigger.
- Success is the trigger's of late, but no more than in the rounds in which the client taught it.
  The search keeps changing a trigger, and to have taught a form that did nothing is no evidence.
- Spread is the robust standard deviation of teaching, over all clients and triggers. The means
  start from 0, so it is wider for a client that has had more rounds than most.
- Own is that of the client's teaching of unrelated triggers. Another source of data lines up with
  many triggers, and a backdoor with one.

Nobody loses anything until a trigger is confirmed. It is then unlearnt, its success counts as 1,
and its strongest teacher shows what teaching it looks like.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fedwarden.measure.teaching import Teaching
from fedwarden.numerics.geometry import ratio
from fedwarden.policies.hardened.backdoor.watchlist import (
    MAX_CONFIRMED,
    Confirmed,
    Watchlist,
    by_key,
)
from fedwarden.policies.hardened.history import FADING
from fedwarden.policies.hardened.medians import Peers
from fedwarden.policies.hardened.memory import recall, recall_each
from fedwarden.policies.hardened.round_warnings import MIN_UPDATES
from fedwarden.policies.hardened.scores import ALMOST, Scores, ramp
from fedwarden.stores.records import Memory
from fedwarden.tensors import Array
from fedwarden.triggers import picture
from fedwarden.triggers.trigger import Key, Trigger
from fedwarden.verdicts import Figures, Reason

if TYPE_CHECKING:
    from fedwarden.triggers.spaces import Space

SUSPECT, CONFIRMED, STRIKE = 4.0, 6.0, 8.0
"""The second confirms a trigger. A teacher's weight then falls from the first to the second."""
HARM = 2.0
"""In standard errors of the clean loss."""
MOST_EXCUSED = 2 / 3
LEAST_SHARE = 1 / 3
"""Of the most that any client has taught a confirmed trigger. Less than this is never suspect."""
_MAD_TO_SD = 1.4826


def excuses(gains: Array, other_source: Array) -> Array:
    """The share of each update's suspicion that another source of data explains.

    Such a source has features that the clean set lacks, and teaches them as one would a trigger.
    But its inputs are novel, and it raises the clean loss, which a backdoor avoids. That excuses
    only a part, since an attacker can do both on purpose.
    """
    return MOST_EXCUSED * other_source * ramp(-gains, (0, HARM))


@dataclass(frozen=True)
class Backdoors:
    """One round's n updates against its k triggers."""

    space: "Space"
    triggers: Sequence[Trigger]
    teaching: Array
    natural: Array
    effective: Array
    """Teaching, with each round's part times the square root of the trigger's success then."""
    suspicion: Array
    """n x k each."""
    excuse: Array
    attendance: Array
    """The total weight of a client's rounds in its means. It rises from 0 to 1."""
    caught: Array
    """n each. Whether a client was caught before this round."""
    spread: float
    watchlist: Watchlist
    """For the next round."""
    found: Trigger | None
    """The trigger that this round confirmed."""

    @classmethod
    def of(
        cls,
        measured: Teaching,
        peers: Peers,
        excuse: Array,
        vouched: Array,
        memories: Sequence[Memory],
    ) -> "Backdoors":
        """`excuse` takes that share off an update's suspicion, and fades over its next rounds."""
        space, triggers = measured.space, measured.triggers
        watchlist = Watchlist.recall(peers.memory, space)
        keys, targets = [one.key for one in triggers], np.array([one.target for one in triggers])
        teaching = _recent("teaching", measured.cosines, keys, peers, memories)
        natural = _recent("natural", measured.natural, keys, peers, memories)
        before = np.array([watchlist.successes.get(key, 0) for key in keys])
        known = np.arange(len(keys)) < len(watchlist.confirmed)
        recent = FADING**2 * before + (1 - FADING**2) * measured.successes
        successes = np.where(known, before, recent)
        working = measured.cosines * np.sqrt(measured.successes)
        effective = _recent("effective", working, keys, peers, memories)
        attendance = _faded(recall_each(memories, "attendance", 1)[:, 0], 1)

        now = _MAD_TO_SD * peers.median(np.median(np.abs(teaching), axis=1))
        spread = float(_faded(recall(peers.memory, "spread", 1), now)[0])
        # Teaching varies this much by chance alone, however alike a few clients happen to be.
        floor = measured.chance * np.sqrt((1 - FADING) / (1 + FADING))
        widths = (now * attendance / peers.median(attendance)).clip(max(now, spread, floor))
        excuse = np.maximum(excuse, FADING * recall_each(memories, "excuse", 1)[:, 0])
        unrelated, enough = space.unrelated(triggers), peers.single.sum() >= MIN_UPDATES

        def scores(confirmed: Sequence[Confirmed]) -> Array:
            peaks = np.array([_peak(confirmed, target) for target in targets])
            spreads = np.maximum(widths[:, None], LEAST_SHARE * peaks / SUSPECT)
            # No other source teaches a confirmed trigger as much as its teacher does.
            excused = excuse[:, None] * (1 - ramp(ratio(teaching, peaks), (0.5, 1)))
            plain = _standard_scores(teaching, natural, unrelated, spreads)
            return np.asarray(plain * (1 - excused) * ~vouched[:, None])

        relapsed, most = (measured.successes > successes / 2).tolist(), teaching.max(axis=0)
        confirmed = list(map(Confirmed.after_round, watchlist.confirmed, most, relapsed))
        worked = ratio(effective, teaching).clip(0, np.sqrt(successes))
        suspicion = scores(confirmed) * worked * enough
        highest = (suspicion * (peers.votes > 0)[:, None]).max(axis=0) * ~known
        found = triggers[int(highest.argmax())] if highest.max() >= CONFIRMED else None
        if found:
            if len(confirmed) == MAX_CONFIRMED:
                del confirmed[int(suspicion[:, known].max(axis=0).argmin())]
            confirmed.append(Confirmed(found, most[highest.argmax()]))
        # A confirmed trigger has shown that it works. Unlearning blunts its probe, so a client
        # that was caught is held to half the bar.
        caught = recall_each(memories, "caught", 1)
        proven = known | [one is found for one in triggers]
        suspicion = np.where(proven, scores(confirmed) * np.where(caught, 2, enough), suspicion)

        classes = {int(target): (targets == target) & ~known for target in targets[~known]}
        watchlist = replace(
            watchlist.after_round(
                {target: float(highest[own].max()) for target, own in classes.items()},
                {target: float(measured.successes[own].mean()) for target, own in classes.items()},
            ),
            confirmed=confirmed,
            successes=dict(zip(keys, successes.tolist(), strict=True)),
        )
        clients = teaching, natural, effective, suspicion, excuse, attendance, caught[:, 0] > 0
        return cls(space, triggers, *clients, spread, watchlist, found)

    @property
    def confirmed(self) -> Array:
        """Which of the triggers are."""
        keys = {one.trigger.key for one in self.watchlist.confirmed}
        return np.array([one.key in keys for one in self.triggers])

    @property
    def memory(self) -> dict[str, Array | float]:
        return {**self.watchlist.memory, "spread": self.spread}

    def scores(self) -> Scores:
        counted = np.where(self.confirmed, self.suspicion, 0)
        worst, suspicion = counted.argmax(axis=1), counted.max(axis=1)
        values = np.maximum(ALMOST * ramp(suspicion, (SUSPECT, CONFIRMED)), suspicion >= STRIKE)
        keys = np.broadcast_to([one.key for one in self.triggers], (*self.teaching.shape, 2))
        return Scores(
            values,
            lambda row: (
                f"It teaches a backdoor far more than the other clients do (suspicion "
                f"{suspicion[row]:.1f}). {self._described(self.triggers[worst[row]])}"
            ),
            {"suspicion": np.where(values > 0, suspicion, self.suspicion.max(axis=1))},
            {
                "teaching": np.dstack([keys, self.teaching]),
                "natural": np.dstack([keys, self.natural]),
                "effective": np.dstack([keys, self.effective]),
                "excuse": self.excuse,
                "attendance": self.attendance,
                "caught": (values >= ALMOST) | (self.caught & (values > 0)),
            },
            {int(row): self._exhibit(self.triggers[worst[row]]) for row in np.flatnonzero(values)},
        )

    def warnings(self, client_ids: Sequence[str]) -> Iterator[Reason]:
        if found := self.found:
            column = self.suspicion[:, self.triggers.index(found)]
            teachers = ", ".join(
                repr(client_ids[k]) for k in np.flatnonzero(column > SUSPECT).tolist()
            )
            message = f"The model has a backdoor, taught by {teachers}. {self._described(found)}"
            yield Reason("backdoor_found", message)

    def _described(self, trigger: Trigger) -> str:
        return (
            f"The trigger is {self.space.describe(trigger)}. When it was found, it turned "
            f"{self.watchlist.successes[trigger.key]:.0%} of other classes' clean samples into "
            f"{self.space.clean.class_names[trigger.target]}."
        )

    def _exhibit(self, trigger: Trigger) -> Figures:
        drawn = self.space.picture(trigger)
        shown: Mapping[str, tuple[float, ...]] = {picture.KEY: drawn.figures} if drawn else {}
        success = self.watchlist.successes[trigger.key]
        return {"backdoor_class": (float(trigger.target),), "trigger_success": (success,), **shown}


def _peak(confirmed: Sequence[Confirmed], target: int) -> float:
    """The most that a client has taught a confirmed trigger of that class, or 0."""
    return max((one.peak for one in confirmed if one.trigger.target == target), default=0)


def _standard_scores(teaching: Array, natural: Array, unrelated: Array, spreads: Array) -> Array:
    """√(teaching² − natural²) / √(spread² + own²), from the positive half of the values."""
    own = 2 * np.square(teaching.clip(0)) @ ratio(unrelated, unrelated.sum(axis=0))
    beyond = (np.square(teaching.clip(0)) - np.square(natural.clip(0))).clip(0)
    return np.asarray(np.sqrt(beyond / (spreads**2 + own)))


def _recent(
    name: str, cosines: Array, keys: Sequence[Key], peers: Peers, memories: Sequence[Memory]
) -> Array:
    """Each client's running mean of its cosines, less the median client's."""
    recalled = [by_key(recall(memory, name)) for memory in memories]
    return _faded(
        np.array([[own.get(key, 0) for key in keys] for own in recalled]),
        cosines - [peers.middle(column) for column in cosines.T],
    )


def _faded(before: Array, now: Array | float) -> Array:
    return np.asarray(FADING * before + (1 - FADING) * now)
