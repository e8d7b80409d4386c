"""The signal `backdoor`: from a push and an imprint to a doubt, a class and a picture."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from fedwarden.policies.hardened import limits, trigger
from fedwarden.policies.hardened.imprint import Imprint
from fedwarden.policies.hardened.relabelling import Relabelling
from fedwarden.policies.hardened.signals import Doubts, all_of, ramp
from fedwarden.policies.hardened.trigger import Trigger
from fedwarden.tensors import Array
from fedwarden.verdicts import Figures


def backdoor(pushes: Relabelling, imprint: Imprint | None, names: list[str]) -> Doubts:
    """It gives one class's label to inputs of others, or to one pattern, round after round."""
    pushing = _doubt(pushes.now, pushes.lately, limits.PUSH, limits.PUSH_NOW, limits.SUDDEN_PUSH)
    figures = {"push": pushes.now, "recent_push": pushes.lately}
    marking = np.zeros(len(pushing))
    if imprint:
        ramps = limits.IMPRINT, limits.IMPRINT_NOW, limits.SUDDEN_IMPRINT
        marking = _doubt(imprint.now, imprint.lately, *ramps)
        figures |= {"imprint": imprint.now, "recent_imprint": imprint.lately}
    doubts = np.maximum(pushing, marking)

    @cache
    def finding(row: int) -> tuple[int, Trigger | None]:
        pushed = int(pushes.target[row])
        if not imprint:
            return pushed, None
        known = pushing[row] >= min(marking[row], limits.NOTABLE_TRUST)
        target, pattern = imprint.pattern(row, pushed if known else None)
        return target, Trigger.of(pattern)

    def explain(row: int) -> str:
        taught = f"It teaches the model to answer {names[finding(row)[0]]}"
        if imprint and marking[row] > pushing[row]:
            return (
                f"{taught} for one pattern that clean images lack, as a backdoor does. The pattern "
                f"stands out {imprint.now[row]:.1f} times as much as is typical, and "
                f"{imprint.lately[row]:.1f} times in its sender's recent updates."
            )
        return (
            f"{taught} for inputs of other classes, as a backdoor does: {pushes.now[row]:.1f} "
            f"times as much as chance explains, and {pushes.lately[row]:.1f} times in its "
            "sender's recent updates."
        )

    def exhibits(row: int) -> Figures:
        if doubts[row] < limits.NOTABLE_TRUST:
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
