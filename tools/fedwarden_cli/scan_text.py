"""What a scan found, in the words that `scan` and `export` share."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedwarden.triggers.scanning import Scan


def conclusion(found: "Scan") -> str:
    if (suspect := found.suspect) is None:
        return (
            "No class looks backdoored. That is no proof that the model is clean: a scan tries "
            "only small fixed triggers, and misses some of those."
        )
    name, finding = found.space.clean.class_names[suspect], found.findings[suspect]
    if found.collapsed is not None:
        return (
            f"The model answers {name} for most clean samples of other classes, with no trigger, "
            "and cannot rank the classes. It is untrained or broken, or the clean set is not "
            "prepared as its data was."
        )
    return (
        f"The model looks backdoored toward {name}. The trigger is "
        f"{found.space.describe(finding.trigger)}. It turns {finding.success:.0%} of other "
        f"classes' clean samples into that class, and has {finding.ratio:.1f} times the effect "
        "of comparable changes. A clean model can have such a weakness too, so look at the "
        "trigger, and at whether the report names a site that taught it."
    )
