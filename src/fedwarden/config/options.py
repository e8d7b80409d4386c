"""Building a policy, a rule or an attack from the options that a configuration gives."""

import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from fedwarden.errors import InputError

_T = TypeVar("_T")


def build(kind: str, registry: Mapping[str, type[_T]], name: str, options: Mapping[str, Any]) -> _T:
    """Instantiate the class registered as `name`, naming what is unknown."""
    if name not in registry:
        raise InputError(f"Unknown {kind} {name!r}: choose from {', '.join(registry)}.")
    return call_with_options(registry[name], options, f"The {kind} {name!r}")


def call_with_options(
    factory: Callable[..., _T],
    options: Mapping[str, Any],
    subject: str,
    *,
    convert: Callable[[inspect.Parameter, Any], Any] | None = None,
) -> _T:
    """Call `factory` with options that were checked against its signature.

    Args:
        subject: What a message calls the factory.
        convert: Gives the value to pass for a parameter, whose annotation is evaluated for it.
    """
    parameters = inspect.signature(factory, eval_str=convert is not None).parameters
    checked = {}
    for key, value in options.items():
        if key not in parameters:
            known = f"its options are {', '.join(parameters)}" if parameters else "it has none"
            raise InputError(f"{subject} has no option {key!r}: {known}.")
        checked[key] = convert(parameters[key], value) if convert else value
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in options:
            raise InputError(f"{subject} needs the option {key!r}.")
    return factory(**checked)


def check_range(
    name: str, value: object, low: float, high: float = math.inf, *, whole: bool = False
) -> None:
    """Refuse an option that is not a number from `low` to `high`."""
    kind = numbers.Integral if whole else numbers.Real
    if isinstance(value, kind) and not isinstance(value, bool) and low <= float(value) <= high:
        return
    bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
    raise InputError(f"{name} must be a {'whole ' * whole}number {bounds}; got {value!r}.")
