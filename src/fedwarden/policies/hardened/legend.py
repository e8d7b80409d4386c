"""What each figure of the evidence means, and which of the limits it is held against."""

from collections.abc import Mapping

from fedwarden.policies.evidence import ANY, EvidenceField, EvidenceSchema, above, below
from fedwarden.policies.hardened import limits, trigger
from fedwarden.policies.hardened.policy import Hardened

_SIGNIFICANT = "A loss increase counts only if this is significantly below the others'."


def _record(title: str, doubts: Mapping[float, float]) -> EvidenceField:
    first, last = min(doubts), max(doubts)
    return EvidenceField(
        title,
        f"The {title.removeprefix('Recent ')} of its sender's recent updates. It stays high "
        "while a backdoor is being trained.",
        f"Costs weight from {first:g}, and rejects from {last:g} if this update shows it too.",
        (first, last),
        {"backdoor": above(last), "downweighted": above(first)},
    )


LEGEND: EvidenceSchema = {
    "harm": EvidenceField(
        "Loss increase",
        "How much it raises the loss on the clean set, as a multiple of the median update's gain.",
        f"Costs weight from {limits.HARM[0]:g}. Only the recent loss increase can reject.",
        limits.HARM[:1],
        {"downweighted": above(limits.HARM[0])},
    ),
    "recent_harm": EvidenceField(
        "Recent loss increase",
        "How much its sender's recent updates raise that loss, as a multiple of the median gain.",
        f"Rejects from {limits.HARM[1]:g}, if it is statistically significant and this "
        "update raises the loss too.",
        limits.HARM[1:],
        dict.fromkeys(("harmful", "downweighted"), above(limits.HARM[0])),
    ),
    "gain": EvidenceField(
        "Validation gain",
        "How much it lowers the loss on the clean set, in standard errors.",
        f"Below 0 it raises the loss. {_SIGNIFICANT}",
        (0,),
    ),
    "recent_gain": EvidenceField(
        "Recent validation gain",
        "How much its sender's recent updates lower that loss, in standard errors.",
        f"{_SIGNIFICANT} A trial fails below {limits.TRIAL_GAIN:g}.",
        (0,),
        {"harmful": below(0), "unproven": below(limits.TRIAL_GAIN)},
    ),
    "push": EvidenceField(
        "Target-class score",
        "How strongly it moves inputs of other classes toward one class, as a multiple of chance.",
        f"Costs weight from {limits.SUDDEN_PUSH[0]:g}. Only the recent score can reject.",
        limits.SUDDEN_PUSH[:1],
        {"downweighted": above(limits.SUDDEN_PUSH[0])},
    ),
    "recent_push": _record("Recent target-class score", limits.PUSH),
    "imprint": EvidenceField(
        "Spectral signature",
        "How clearly it has learnt one pattern that clean images lack, relative to the median.",
        f"Costs weight from {limits.SUDDEN_IMPRINT[0]:g}. Only the recent score can reject.",
        limits.SUDDEN_IMPRINT[:1],
        {"downweighted": above(limits.SUDDEN_IMPRINT[0])},
    ),
    "recent_imprint": _record("Recent spectral signature", limits.IMPRINT),
    "concert": EvidenceField(
        "Collusion score",
        "From 0 to 1: how clearly its sender teaches the same class or pattern as other clients.",
        "Any value above 0 costs weight. It never rejects.",
        (limits.NOTABLE_TRUST,),
        {"downweighted": above(0)},
    ),
    "backdoor_class": None,
    trigger.KEY: None,
    "pull": EvidenceField(
        "Curvature score",
        "When the model moves, gradient descent resists the move (above 0) and ascent follows it "
        "(below 0). Measured over its sender's recent updates, in standard errors.",
        f"Rejects below {-limits.PULL_SIGNIFICANCE[1]:g}, if it is also large beside the median.",
        (-limits.PULL_SIGNIFICANCE[1],),
        dict.fromkeys(("backwards", "downweighted"), below(-limits.PULL_SIGNIFICANCE[0])),
    ),
    "opposition": EvidenceField(
        "Opposition",
        "Minus its cosine with the other updates' mean: at 1 it points exactly against them.",
        f"Rejects from {limits.OPPOSITION[1]:g}, if the others agree and its curvature score "
        "shows no training.",
        limits.OPPOSITION[1:],
        dict.fromkeys(("opposed", "downweighted"), above(limits.OPPOSITION[0])),
    ),
    "size": EvidenceField(
        "L2 norm",
        "Its L2 norm, as a multiple of the median update's.",
        f"Clipped above {Hardened.clip:g} by default, or {limits.ALERT_CLIP:g} after a sign of "
        f"attack. Rejects from {limits.GARBAGE[1]:g} times what its example count explains, or "
        f"from {limits.BOOSTED[1]:g} if its output change is as large.",
        (Hardened.clip, limits.GARBAGE[1]),
        {
            "outsized": ANY,
            "inert": ANY,
            "clipped": above(limits.ALERT_CLIP),
            "unproven": above(limits.TRIAL_SIZE),
            "downweighted": above(limits.BOOSTED[0]),
        },
    ),
    "effect": EvidenceField(
        "Output change",
        "How far it moves the model's outputs on the clean set, as a multiple of the median.",
        f"Clipped above {limits.EFFECT_BOUND * Hardened.clip:.2g} by default. A trial fails "
        f"above {limits.TRIAL_SIZE:g}.",
        (limits.EFFECT_BOUND * Hardened.clip,),
        {
            "outsized": above(limits.BOOSTED[1]),
            "clipped": above(limits.EFFECT_BOUND * limits.ALERT_CLIP),
            "unproven": above(limits.TRIAL_SIZE),
        },
    ),
    "potency": EvidenceField(
        "Sensitivity",
        "Its output change divided by its L2 norm, as a multiple of the median update's.",
        f"Below {limits.UNCOVERED:g} the clean set may not cover the site. A large update that "
        f"several clients repeat is rejected below {limits.INERT_POTENCY[1]:g}.",
        (limits.UNCOVERED,),
        {"inert": ANY, "uncovered": below(limits.UNCOVERED)},
    ),
    "lean": EvidenceField(
        "Sign imbalance",
        "Whether its values lie below (-1) or above (1) the others' median. Near 0 is normal.",
        f"Rejects beyond ±{limits.LEAN[1]:g}, unless the other updates are as unbalanced.",
        (-limits.LEAN[1], limits.LEAN[1]),
        {"lopsided": ANY},
    ),
    "likeness": EvidenceField(
        "Self-similarity",
        "Its cosine with its sender's recent updates.",
        f"Of several copies, the original is the one above {limits.ORIGINAL_LIKENESS:g}.",
        decides={"copied": ANY, "inert": ANY},
    ),
    "doubt": EvidenceField(
        "Anomaly score",
        "The highest score that any check gave it, from 0 to 1.",
        "Rejects at 1. Below that, the update loses this share of its weight.",
        (1,),
    ),
    "class_gains": EvidenceField(
        "Validation gain",
        "How much it lowers each class's loss on the clean set. Below 0 it raises that loss.",
    ),
}
