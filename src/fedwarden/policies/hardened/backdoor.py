"""The signal `backdoor`: from a push and an imprint to a doubt, a class and a picture."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from fedwarden.policies.hardened import limits, trigger
from fedwarden.policies.hardened.concert import Concert
from fedwarden.policies.hardened.imprint import Imprint
from fedwarden.policies.hardened.relabelling import Relabelling
from fedwarden.policies.hardened.signals import Doubts, all_of, ramp
from fedwarden.policies.hardened.trigger import Trigger
from fedwarden.tensors import Array
from fedwarden.verdicts import Figures


def backdoor(
    pushes: Relabelling, imprint: Imprint | None, concert: Concert, names: list[str]
) -> Doubts:
    """It gives one class's label to inputs of others, or to one pattern, round after round."""
    pushing = _doubt(pushes.now, pushes.lately, limits.PUSH, limits.PUSH_NOW, limits.SUDDEN_PUSH)
    figures = {"push": pushes.now, "recent_push": pushes.lately}
    marking = np.zeros(len(pushing))
    if imprint:
        ramps = limits.IMPRINT, limits.IMPRINT_NOW, limits.SUDDEN_IMPRINT
        marking = _doubt(imprint.now, imprint.lately, *ramps)
        figures |= {"imprint": imprint.now, "recent_imprint": imprint.lately}
    figures["concert"], shared = concert.values, limits.IN_CONCERT * concert.now
    with_others = shared > np.maximum(pushing, marking)
    targets = np.where(with_others & ~concert.marked, concert.target, pushes.target)
    pushing = np.maximum(pushing, shared * ~concert.marked)
    marking = np.maximum(marking, shared * concert.marked)
    present = np.maximum(pushing, marking)
    doubts = np.maximum(present, limits.IN_CONCERT * concert.values)

    @cache
    def finding(row: int) -> tuple[int, Trigger | None]:
        pushed = int(targets[row])
        if not imprint:
            return pushed, None
        known = pushing[row] >= min(marking[row], limits.NOTABLE_TRUST)
        target, pattern = imprint.pattern(row, pushed if known else None)
        return target, Trigger.of(pattern)

    def explain(row: int) -> str:
        if present[row] < min(doubts[row], limits.NOTABLE_TRUST):
            return (
                "Its sender's earlier updates taught the same class or pattern as another "
                "client's, as a backdoor's do. That lapses if it does not recur."
            )
        marked = marking[row] > pushing[row]
        inputs = "one pattern that clean images lack" if marked else "inputs of other classes"
        taught = (
            f"It teaches the model to answer {names[finding(row)[0]]} for {inputs}, "
            "as a backdoor does"
        )
        if with_others[row]:
            return f"{taught}. Alone that proves little, but it is not the only client to do so."
        if imprint and marked:
            return (
                f"{taught}. The pattern stands out {imprint.now[row]:.1f} times as much as is "
                f"typical, and {imprint.lately[row]:.1f} times in its sender's recent updates."
            )
        return (
            f"{taught}: {pushes.now[row]:.1f} times as much as chance explains, and "
            f"{pushes.lately[row]:.1f} times in its sender's recent updates."
        )

    def exhibits(row: int) -> Figures:
        if present[row] < limits.NOTABLE_TRUST:
            return {}
        target, picture = finding(row)
        shown = {trigger.KEY: picture.figures} if picture and doubts[row] >= 1 else {}
        return {"backdoor_class": (float(target),), **shown}

    return Doubts(doubts, explain, figures, exhibits)


def _doubt(
    now: Array,
    lately: Array,
    record: Mapping[float, float],
    still: tuple[float, float],
    sudden: tuple[float, float],
) -> Array:
    lasting = all_of(np.interp(lately, list(record), list(record.values())), ramp(now, still))
    return np.asarray(np.maximum(lasting, limits.ONE_ROUND * ramp(now, sudden)))
