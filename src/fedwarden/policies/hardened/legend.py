"""What each figure of the evidence means, and which of the limits it is held against."""

from collections.abc import Mapping

from fedwarden.policies.evidence import ANY, EvidenceField, EvidenceSchema, above, below
from fedwarden.policies.hardened import limits, trigger
from fedwarden.policies.hardened.policy import Hardened

_SIGNIFICANT = "Harm counts only if this is far enough below the others' to be no chance."


def _record(title: str, doubts: Mapping[float, float]) -> EvidenceField:
    first, last = min(doubts), max(doubts)
    return EvidenceField(
        title,
        f"The {title.split()[-1]} of its sender's recent updates, which a backdoor keeps up.",
        f"Costs weight from {first:g}, and rejects from {last:g} if this update shows it too.",
        (first, last),
        {"backdoor": above(last), "downweighted": above(first)},
    )


LEGEND: EvidenceSchema = {
    "harm": EvidenceField(
        "Harm",
        "The loss that it adds on the clean set, over what a typical update gains.",
        f"Costs weight from {limits.HARM[0]:g}. Only the recent harm can reject.",
        limits.HARM[:1],
        {"downweighted": above(limits.HARM[0])},
    ),
    "recent_harm": EvidenceField(
        "Recent harm",
        "The loss that its sender's recent updates add, over what typical ones gain.",
        f"Rejects from {limits.HARM[1]:g}, if it is no chance and this update does harm too.",
        limits.HARM[1:],
        dict.fromkeys(("harmful", "downweighted"), above(limits.HARM[0])),
    ),
    "gain": EvidenceField(
        "Gain",
        "How much it lowers the loss on the clean set, in standard errors.",
        f"Below 0 it does harm. {_SIGNIFICANT}",
        (0,),
    ),
    "recent_gain": EvidenceField(
        "Recent gain",
        "How much its sender's recent updates lower that loss, in standard errors.",
        f"{_SIGNIFICANT} A trial fails below {limits.TRIAL_GAIN:g}.",
        (0,),
        {"harmful": below(0), "unproven": below(limits.TRIAL_GAIN)},
    ),
    "push": EvidenceField(
        "Push",
        "How strongly it gives one class's label to inputs of others, over what chance gives.",
        f"Costs weight from {limits.SUDDEN_PUSH[0]:g}. Only the recent push can reject.",
        limits.SUDDEN_PUSH[:1],
        {"downweighted": above(limits.SUDDEN_PUSH[0])},
    ),
    "recent_push": _record("Recent push", limits.PUSH),
    "imprint": EvidenceField(
        "Imprint",
        "How clearly it has learnt one pattern that clean images lack, over a typical update.",
        f"Costs weight from {limits.SUDDEN_IMPRINT[0]:g}. Only the recent imprint can reject.",
        limits.SUDDEN_IMPRINT[:1],
        {"downweighted": above(limits.SUDDEN_IMPRINT[0])},
    ),
    "recent_imprint": _record("Recent imprint", limits.IMPRINT),
    "concert": EvidenceField(
        "Concert",
        "From 0 to 1: how clearly its sender teaches the same class or pattern as other clients.",
        "Costs weight from 0, and never rejects.",
        (limits.NOTABLE_TRUST,),
        {"downweighted": above(0)},
    ),
    "backdoor_class": None,
    trigger.KEY: None,
    "pull": EvidenceField(
        "Pull",
        "Whether its sender's updates pull back when the model moves, as training does, in "
        "standard errors.",
        f"Rejects below {-limits.PULL_SIGNIFICANCE[1]:g}, if it is also strong beside the others'.",
        (-limits.PULL_SIGNIFICANCE[1],),
        dict.fromkeys(("backwards", "downweighted"), below(-limits.PULL_SIGNIFICANCE[0])),
    ),
    "opposition": EvidenceField(
        "Opposition",
        "How squarely it points against the others' mean: 1 is their mirror image.",
        f"Rejects from {limits.OPPOSITION[1]:g}, if the others agree and it shows no pull.",
        limits.OPPOSITION[1:],
        dict.fromkeys(("opposed", "downweighted"), above(limits.OPPOSITION[0])),
    ),
    "size": EvidenceField(
        "Size",
        "Its length, over that of a typical update.",
        f"Shortened above {Hardened.clip:g} by default, or {limits.ALERT_CLIP:g} after a sign of "
        f"attack. Rejects from {limits.GARBAGE[1]:g} times what its count explains, or from "
        f"{limits.BOOSTED[1]:g} if its effect is as large.",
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
        "Effect",
        "How far it moves the model's answers on the clean set, over a typical update.",
        f"Shortened above {limits.EFFECT_BOUND * Hardened.clip:.2g} by default. A trial fails "
        f"above {limits.TRIAL_SIZE:g}.",
        (limits.EFFECT_BOUND * Hardened.clip,),
        {
            "outsized": above(limits.BOOSTED[1]),
            "clipped": above(limits.EFFECT_BOUND * limits.ALERT_CLIP),
            "unproven": above(limits.TRIAL_SIZE),
        },
    ),
    "potency": EvidenceField(
        "Potency",
        "Its effect for its length, over that of a typical update.",
        f"Below {limits.UNCOVERED:g} the clean set may not cover the site. A long, repeated push "
        f"is rejected below {limits.INERT_POTENCY[1]:g}.",
        (limits.UNCOVERED,),
        {"inert": ANY, "uncovered": below(limits.UNCOVERED)},
    ),
    "lean": EvidenceField(
        "Lean",
        "Whether its values lie below (-1) or above (1) the others' median. Training has no side.",
        f"Rejects beyond ±{limits.LEAN[1]:g}, unless the others lean too.",
        (-limits.LEAN[1], limits.LEAN[1]),
        {"lopsided": ANY},
    ),
    "likeness": EvidenceField(
        "Likeness",
        "Its cosine with its sender's recent updates.",
        f"Of several copies, the original is the one above {limits.ORIGINAL_LIKENESS:g}.",
        decides={"copied": ANY, "inert": ANY},
    ),
    "doubt": EvidenceField(
        "Doubt",
        "The strongest doubt from any check, from 0 to 1.",
        "Rejects at 1. Less costs that share of its weight.",
        (1,),
    ),
    "class_gains": EvidenceField(
        "Gain", "How much it lowers each class's loss on the clean set. Below 0 is harm."
    ),
}
