"""The legends of the versions of `hardened`'s evidence that only a stored history holds.

Stored reviews outlive the code that made them, so these limits are a record and never change.
"""

from fedwarden.policies.evidence import ANY, EvidenceField, EvidenceSchema, above, below

HARDENED_1: EvidenceSchema = {
    "harm": EvidenceField(
        "Loss increase",
        "How much it raises the loss on the clean set, as a multiple of the median update's gain.",
        "Costs weight from 0.35. Only the recent loss increase can reject.",
        (0.35,),
        {"downweighted": above(0.35)},
    ),
    "recent_harm": EvidenceField(
        "Recent loss increase",
        "How much its sender's recent updates raise that loss, as a multiple of the median gain.",
        "Rejects from 0.5, if it is statistically significant and this update raises the loss too.",
        (0.5,),
        {"harmful": above(0.35), "downweighted": above(0.35)},
    ),
    "gain": EvidenceField(
        "Validation gain",
        "How much it lowers the loss on the clean set, in standard errors.",
        "Below 0 it raises the loss. A loss increase counts only if this is significantly below "
        "the others'.",
        (0,),
    ),
    "recent_gain": EvidenceField(
        "Recent validation gain",
        "How much its sender's recent updates lower that loss, in standard errors.",
        "A loss increase counts only if this is significantly below the others'. A trial fails "
        "below -1.",
        (0,),
        {"harmful": below(0), "unproven": below(-1)},
    ),
    "push": EvidenceField(
        "Target-class score",
        "How strongly it moves inputs of other classes toward one class, as a multiple of chance.",
        "Costs weight from 3. Only the recent score can reject.",
        (3,),
        {"downweighted": above(3)},
    ),
    "recent_push": EvidenceField(
        "Recent target-class score",
        "The target-class score of its sender's recent updates. It stays high while a backdoor is "
        "being trained.",
        "Costs weight from 1.2, and rejects from 6 if this update shows it too.",
        (1.2, 6),
        {"backdoor": above(6), "downweighted": above(1.2)},
    ),
    "imprint": EvidenceField(
        "Spectral signature",
        "How clearly it has learnt one pattern that clean images lack, relative to the median.",
        "Costs weight from 2.3. Only the recent score can reject.",
        (2.3,),
        {"downweighted": above(2.3)},
    ),
    "recent_imprint": EvidenceField(
        "Recent spectral signature",
        "The spectral signature of its sender's recent updates. It stays high while a backdoor is "
        "being trained.",
        "Costs weight from 1.7, and rejects from 3 if this update shows it too.",
        (1.7, 3),
        {"backdoor": above(3), "downweighted": above(1.7)},
    ),
    "concert": EvidenceField(
        "Collusion score",
        "From 0 to 1: how clearly its sender teaches the same class or pattern as other clients.",
        "Any value above 0 costs weight. It never rejects.",
        (0.5,),
        {"downweighted": above(0)},
    ),
    "backdoor_class": None,
    "trigger": None,
    "pull": EvidenceField(
        "Curvature score",
        "When the model moves, gradient descent resists the move (above 0) and ascent follows it "
        "(below 0). Measured over its sender's recent updates, in standard errors.",
        "Rejects below -2, if it is also large beside the median.",
        (-2,),
        {"backwards": below(-1.5), "downweighted": below(-1.5)},
    ),
    "opposition": EvidenceField(
        "Opposition",
        "Minus its cosine with the other updates' mean: at 1 it points exactly against them.",
        "Rejects from 0.6, if the others agree and its curvature score shows no training.",
        (0.6,),
        {"opposed": above(0.45), "downweighted": above(0.45)},
    ),
    "size": EvidenceField(
        "L2 norm",
        "Its L2 norm, as a multiple of the median update's.",
        "Clipped above 4 by default, or 1.5 after a sign of attack. Rejects from 20 times what "
        "its example count explains, or from 6 if its output change is as large.",
        (4, 20),
        {
            "outsized": ANY,
            "inert": ANY,
            "clipped": above(1.5),
            "unproven": above(1.75),
            "downweighted": above(4),
        },
    ),
    "effect": EvidenceField(
        "Output change",
        "How far it moves the model's outputs on the clean set, as a multiple of the median.",
        "Clipped above 5.3 by default. A trial fails above 1.75.",
        (16 / 3,),
        {"outsized": above(6), "clipped": above(2), "unproven": above(1.75)},
    ),
    "potency": EvidenceField(
        "Sensitivity",
        "Its output change divided by its L2 norm, as a multiple of the median update's.",
        "Below 0.4 the clean set may not cover the site. A large update that several clients "
        "repeat is rejected below 0.25.",
        (0.4,),
        {"inert": ANY, "uncovered": below(0.4)},
    ),
    "lean": EvidenceField(
        "Sign imbalance",
        "Whether its values lie below (-1) or above (1) the others' median. Near 0 is normal.",
        "Rejects beyond ±0.9, unless the other updates are as unbalanced.",
        (-0.9, 0.9),
        {"lopsided": ANY},
    ),
    "likeness": EvidenceField(
        "Self-similarity",
        "Its cosine with its sender's recent updates.",
        "Of several copies, the original is the one above 0.5.",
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

HARDENED_0: EvidenceSchema = {
    "calibrated_gain": EvidenceField(
        "Calibrated gain",
        "How much it lowers the clean set's loss, whatever its label mix, in standard errors.",
        "Rejects below -3.5, if the plain gain agrees. From 3 it clears a suspect.",
        (-3.5,),
        {"harmful": below(-3.5), "vouched": ANY},
    ),
    "recent_calibrated_gain": EvidenceField(
        "Recent calibrated gain",
        "The calibrated gain of its sender's recent updates.",
        "Rejects below -3, if the plain gain agrees. A trial can fail below 0.",
        (-3,),
        {"harmful": below(-3), "unproven": below(0)},
    ),
    "gain": EvidenceField(
        "Validation gain",
        "How much it lowers the loss on the clean set, in standard errors.",
        "Below -1.5 it confirms the calibrated gain.",
        (-1.5,),
    ),
    "recent_gain": EvidenceField(
        "Recent validation gain",
        "The gain of its sender's recent updates.",
        "Below -1.5 it confirms the recent calibrated gain.",
        (-1.5,),
    ),
    "pull": EvidenceField(
        "Curvature score",
        "Whether its sender's updates pull back when the model moves, as training does, in "
        "standard errors.",
        "Suspect below -2, or below -1.2 for a client that is already suspect.",
        (-2,),
        {"backwards": ANY, "downweighted": below(-1 / 3)},
    ),
    "size": EvidenceField(
        "L2 norm",
        "Its L2 norm, as a multiple of the median update's.",
        "Clipped above 1.5 by default. Suspect from 3.5 times what its count explains.",
        (1.5,),
        {"outsized": ANY, "inert": ANY, "clipped": above(1.5)},
    ),
    "effect": EvidenceField(
        "Output change",
        "How far it moves the model's outputs on the clean set, as a multiple of the median.",
        "Clipped above 2. A large update is suspect if this is under a quarter of its L2 norm.",
        (2,),
        {"inert": ANY, "clipped": above(2)},
    ),
    "lean": EvidenceField(
        "Sign imbalance",
        "Whether it lowers (-1) or raises (1) the weights. Honest training does both equally.",
        "Suspect beyond ±0.55, unless the other updates are as unbalanced.",
        (-0.55, 0.55),
        {"lopsided": ANY},
    ),
    "class_gains": HARDENED_1["class_gains"],
}
