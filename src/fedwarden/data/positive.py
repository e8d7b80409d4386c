"""The positive class of a two-class label. It is class 1, which sensitivity describes."""

import re
from collections.abc import Sequence
from itertools import permutations
from shlex import quote

from fedwarden.errors import InputError

_PAIRS = (
    "0/1 -1/1 -/+ false/true f/t no/yes n/y neg/pos negative/positive absent/present "
    "nein/ja nee/ja nej/ja non/oui no/si no/sí no/sì não/sim"
)
_NEGATION = r"(no|not|non|without)[-_ ]?"


def positive_class(classes: Sequence[str]) -> str | None:
    """The name of class 1, if there are two classes."""
    return classes[1] if len(classes) == 2 else None


def evident_positive(classes: Sequence[str]) -> str | None:
    """Of two classes, the one that the other negates, as "no" does "yes" and "not ill" "ill"."""
    for negative, positive in permutations(classes) if len(classes) == 2 else ():
        no, yes = negative.casefold(), positive.casefold()
        if f"{no}/{yes}" in _PAIRS.split() or re.fullmatch(_NEGATION + re.escape(yes), no):
            return positive
    return None


def unsure_of_positive(column: str, classes: Sequence[str], role: str) -> str:
    """The message that asks which of two classes has this role."""
    choice = " or ".join(f"--positive {quote(name)}" for name in classes)
    first, second = classes
    return f"The column {column!r} holds {first!r} and {second!r}. Say which is {role}: {choice}."


def with_positive(classes: Sequence[str], positive: str) -> tuple[str, ...]:
    """Two classes in the order that makes this one class 1."""
    if len(classes) != 2:
        raise InputError(f"--positive needs a label of two classes, and there are {len(classes)}.")
    chosen = [name for name in classes if name == positive] or [
        name for name in classes if name.casefold() == positive.casefold()
    ]
    if len(chosen) != 1:
        raise InputError(f"--positive must be {classes[0]!r} or {classes[1]!r}; got {positive!r}.")
    return tuple(sorted(classes, key=lambda name: name in chosen))
