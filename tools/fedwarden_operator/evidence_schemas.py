"""What the figures in a review's evidence mean, for each policy and version of its evidence."""

from fedwarden.policies import Hardened, TriGuard
from fedwarden.policies.evidence import ANY, EvidenceField, EvidenceSchema
from fedwarden.policies.hardened.legend import LEGEND
from fedwarden_operator.stored_legends import HARDENED_0, HARDENED_1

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


def schema_name(policy: str, evidence_version: int) -> str:
    """A key of `SCHEMAS`, unless the policy is the user's own."""
    return f"{policy} {evidence_version}"


SCHEMAS = {
    schema_name(Hardened.name, Hardened.evidence_version): LEGEND,
    schema_name(Hardened.name, 1): HARDENED_1,
    schema_name(Hardened.name, 0): HARDENED_0,
    schema_name(TriGuard.name, TriGuard.evidence_version): _TRIGUARD,
}
