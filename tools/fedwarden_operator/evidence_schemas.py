"""What the figures in a review's evidence mean, for each policy and version of its evidence."""

from fedwarden.policies import Hardened, TriGuard
from fedwarden.policies.evidence import ANY, EvidenceField, EvidenceSchema, above, below
from fedwarden.policies.hardened.legend import LEGEND

_TRIGUARD: EvidenceSchema = {
    "cosine": EvidenceField(
        "Cosine",
        "How closely it points along the round's mean update, from -1 to 1.",
        f"Suspect below `cosine_threshold`, which is {TriGuard.cosine_threshold:g} by default.",
        (TriGuard.cosine_threshold,),
        {"low_cosine": ANY},
    ),
    "class_losses": EvidenceField(
        "Its loss",
        "A suspect is cleared if its model has a significantly lower loss on some classes of the "
        "clean set than the others' model.",
    ),
    "reference_losses": EvidenceField("The others' loss"),
}

# Stored reviews outlive the code that made them, so these limits are a record and never change.
_HARDENED_0: EvidenceSchema = {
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
    "class_gains": LEGEND["class_gains"],
}


def schema_name(policy: str, evidence_version: int) -> str:
    """A key of `SCHEMAS`, unless the policy is the user's own."""
    return f"{policy} {evidence_version}"


SCHEMAS = {
    schema_name(Hardened.name, Hardened.evidence_version): LEGEND,
    schema_name(Hardened.name, 0): _HARDENED_0,
    schema_name(TriGuard.name, TriGuard.evidence_version): _TRIGUARD,
}
