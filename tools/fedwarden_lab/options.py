"""Turning a name and options, as an experiment gives them, into an object."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import pydantic

from fedwarden.config.options import call_with_options
from fedwarden.config.plugins import load_object
from fedwarden.errors import InputError

Built = TypeVar("Built")


def find(name: str, known: Mapping[str, Any], what: str) -> Any:
    """A built-in by its name, or the user's own by its import path."""
    if name in known:
        return known[name]
    if ":" in name:
        return load_object(name)
    raise InputError(
        f"There is no {what} {name!r}. Choose from {', '.join(known)}, "
        "or give an import path such as 'mine.py:Name'."
    )


def build(factory: Callable[..., Built], options: Mapping[str, Any], name: str) -> Built:
    """Call `factory` with options of the types that its signature gives."""
    return call_with_options(factory, options, name, convert=partial(_as_annotated, name))


def _as_annotated(name: str, parameter: inspect.Parameter, value: Any) -> Any:
    if parameter.annotation is parameter.empty:
        return value
    try:
        return pydantic.TypeAdapter(parameter.annotation).validate_python(value)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(
            f"The option {parameter.name} of {name} is {value!r}: {problem}."
        ) from None
