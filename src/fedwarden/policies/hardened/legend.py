"""What each figure of the evidence means, and which of the limits it is held against."""

from fedwarden.policies.evidence import ANY, EvidenceField, EvidenceSchema, above, below
from fedwarden.policies.hardened.backdoor.signal import CONFIRMED, STRIKE, SUSPECT
from fedwarden.policies.hardened.policy import Hardened
from fedwarden.policies.hardened.signals.copies import ORIGINAL
from fedwarden.policies.hardened.signals.curvature import STANDARD_ERRORS
from fedwarden.policies.hardened.signals.norm import GARBAGE
from fedwarden.policies.hardened.signals.opposition import NOVELTY, OPPOSITION
from fedwarden.policies.hardened.signals.sign_balance import IMBALANCE
from fedwarden.triggers import picture

LEGEND: EvidenceSchema = {
    "gain": EvidenceField(
        "Validation gain",
        "How much it lowers the loss on the clean set, in standard errors.",
        "Below 0 it is repaired, which costs no weight. A significant loss rejects only together "
        "with opposition.",
        (0,),
        {"harmful": below(0)},
    ),
    "opposition": EvidenceField(
        "Opposition",
        "How far its sender's recent updates point against the others', as wrong labels do: minus "
        "the median cosine, less what updates that merely cancel would show.",
        f"Costs weight above 0, and nearly all of it from {OPPOSITION:g}, unless its novelty "
        "shows another source. Alone it never rejects.",
        (0, OPPOSITION),
        {"harmful": ANY, "downweighted": above(0)},
    ),
    "novelty": EvidenceField(
        "Novelty",
        "How much its sender's inputs differ from the others': the logarithm of its updates' PCA "
        "reconstruction error, relative to the median.",
        f"It never costs weight. From {NOVELTY[0]:g} it starts to excuse opposition as another "
        f"source's, and from {NOVELTY[1]:g} it excuses all of it.",
        NOVELTY,
        {"harmful": ANY},
    ),
    "suspicion": EvidenceField(
        "Backdoor suspicion",
        "How much more than the other clients its sender has lately taught one suspected trigger, "
        "beyond what its class explains, in standard deviations, times the square root of that "
        "trigger's success rate.",
        f"Confirms the trigger at {CONFIRMED:g}. Its success then counts as 1, and it costs "
        f"weight from {SUSPECT:g}, and rejects from {STRIKE:g}.",
        (CONFIRMED, STRIKE),
        {"backdoor": ANY, "downweighted": above(SUSPECT)},
    ),
    "trigger_success": None,
    "backdoor_class": None,
    picture.KEY: None,
    "pull": EvidenceField(
        "Curvature score",
        "When the model moves, gradient descent resists the move (above 0) and ascent follows it "
        "(below 0). Measured over its sender's recent updates, in standard errors.",
        f"Rejects below {-STANDARD_ERRORS:g}, or {-STANDARD_ERRORS - 1:g} for another source, if "
        "it is also large beside the median. If its sender goes the model's way, it can only cost "
        "weight.",
        (-STANDARD_ERRORS,),
        {"backwards": ANY, "downweighted": below(-STANDARD_ERRORS)},
    ),
    "size": EvidenceField(
        "L2 norm",
        "Its L2 norm, as a multiple of the median update's.",
        f"Clipped above {Hardened.clip:g} by default, and sooner if one tensor stands out or in "
        f"a takeover alarm. Costs weight from {Hardened.clip:g} times what its example count "
        f"explains, and rejects from {GARBAGE:g} times.",
        (Hardened.clip, GARBAGE),
        {"outsized": ANY, "downweighted": above(Hardened.clip)},
        clipped=True,
    ),
    "lean": EvidenceField(
        "Sign imbalance",
        "Whether its values lie below (-1) or above (1) the others' median. Near 0 is normal.",
        f"Costs weight beyond ±{IMBALANCE[0]:g} and rejects beyond ±{IMBALANCE[1]:g}, unless the "
        "median update is at least half as unbalanced.",
        (-IMBALANCE[1], IMBALANCE[1]),
        {"lopsided": ANY},
    ),
    "likeness": EvidenceField(
        "Self-similarity",
        "Its cosine with its sender's recent updates.",
        f"Of several copies, the original is the one above {ORIGINAL:g}.",
        decides={"copied": ANY},
    ),
    "doubt": EvidenceField(
        "Anomaly score",
        "The highest score that any signal gave it, from 0 to 1.",
        "Rejects at 1. Below that, the update loses this share of its weight.",
        (1,),
    ),
    "class_gains": EvidenceField(
        "Validation gain",
        "How much it lowered each class's loss on the clean set, before any repair. Below 0 it "
        "raised that loss.",
    ),
}
