"""How a value is read in every section, where pydantic alone is too lax or too strict."""

from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin
from unicodedata import normalize

MAX_WHOLE_NUMBER = 2**64 - 1
"""What a message between the services can carry."""

_NAMES = tuple[str, ...]


def read_value(given: Any, annotation: Any, validate: Callable[[Any], Any]) -> Any:
    """Validate one key's value as its type asks. A `ValueError` says what is wrong."""
    kinds = (annotation, *get_args(annotation))
    if _NAMES in kinds and isinstance(given, list | tuple):
        given = _names(given)
    if isinstance(given, str):
        choices = (each for kind in kinds if get_origin(kind) is Literal for each in get_args(kind))
        given = next((each for each in choices if str(each) == given.lower()), given)
    value = validate(given)
    _check_numbers(given, value)
    return value


def _names(given: list[Any] | tuple[Any, ...]) -> list[Any]:
    """A list of names, in which a whole number stands for its digits."""
    names = [str(each) if type(each) is int else each for each in given]
    seen = set()
    for name in (normalize("NFC", each).strip() for each in names if isinstance(each, str)):
        if name in seen:
            raise ValueError(f"{name!r} is listed twice")
        seen.add(name)
    return names


def _check_numbers(given: Any, value: Any) -> None:
    if isinstance(given, list | tuple) and isinstance(value, list | tuple):
        for pair in zip(given, value, strict=False):
            _check_numbers(*pair)
    elif isinstance(given, bool) and type(value) in (int, float):
        raise ValueError("it must be a number, not true or false")
    elif type(value) is int and abs(value) > MAX_WHOLE_NUMBER:
        raise ValueError(f"a whole number may be at most {MAX_WHOLE_NUMBER}")
