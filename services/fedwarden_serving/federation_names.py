"""The federations that a detector answers for, in its own RPCs and in the reputation's."""

from collections.abc import Collection

from fedwarden.errors import InputError


def require_known_federation(name: str, known: Collection[str]) -> None:
    """Refuse a name that is not listed. With none listed, every name is allowed."""
    if known and name not in known:
        raise InputError(
            f"This detector serves no federation {name!r}: check the name, "
            "or add it under [detector.federations]."
        )
