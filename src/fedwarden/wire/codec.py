"""Converting between dataclasses and the protobuf messages that have the same fields."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum
from operator import attrgetter
from types import NoneType
from typing import Any, Generic, TypeVar, get_args, get_type_hints

from google.protobuf.descriptor import EnumDescriptor

_Value = TypeVar("_Value")
_Encoded = TypeVar("_Encoded")
_Member = TypeVar("_Member", bound=Enum)


@dataclass(frozen=True)
class Codec(Generic[_Value, _Encoded]):
    """Converts a value to its protobuf form, and back."""

    encode: Callable[[_Value], _Encoded]
    decode: Callable[[_Encoded], _Value]


TUPLE: Codec[Any, Any] = Codec(tuple, tuple)
"""For a repeated field of numbers or text."""
DICT: Codec[Any, Any] = Codec(dict, dict)
"""For a map of numbers or bytes."""


def message_codec(
    kind: type[_Value],
    message_class: type[_Encoded],
    left_out: Collection[str] = (),
    /,
    **codecs: Codec[Any, Any],
) -> Codec[_Value, _Encoded]:
    """Field by field. One without an entry in `codecs` is copied, and None is an unset field.

    The fields in `left_out` are not in the message, and come back as their defaults.
    """
    hints = {name: hint for name, hint in get_type_hints(kind).items() if name not in left_out}
    names, read_all = list(hints), attrgetter(*hints)
    optional = [place for place, name in enumerate(names) if NoneType in get_args(hints[name])]
    converted = [(names.index(name), codec) for name, codec in codecs.items()]

    def encode(value: _Value) -> _Encoded:
        values = {name: getattr(value, name) for name in names}
        for name, codec in codecs.items():
            values[name] = codec.encode(values[name]) if values[name] else None
        return message_class(**values)

    def decode(message: Any) -> _Value:
        values = list(read_all(message))
        for place in optional:
            if not message.HasField(names[place]):
                values[place] = None
        for place, codec in converted:
            if values[place] is not None:
                values[place] = codec.decode(values[place])
        return kind(**dict(zip(names, values, strict=True)))

    return Codec(encode, decode)


def enum_codec(kind: type[_Member], descriptor: EnumDescriptor) -> Codec[_Member, Any]:
    """By name: `Phase.WAITING` is `PHASE_WAITING`."""
    prefix = descriptor.name.upper()
    numbers = {each: descriptor.values_by_name[f"{prefix}_{each.name}"].number for each in kind}
    members = {number: each for each, number in numbers.items()}

    def decode(number: int) -> _Member:
        if number not in members:
            raise ValueError(f"{number} is not a valid {descriptor.name}")
        return members[number]

    return Codec(numbers.__getitem__, decode)


def tuple_of(item: Codec[Any, Any]) -> Codec[Any, Any]:
    """For a repeated field of messages."""
    return Codec(
        lambda values: map(item.encode, values),
        lambda messages: tuple(map(item.decode, messages)) if messages else (),  # Most are empty.
    )


def dict_of(item: Codec[Any, Any]) -> Codec[Any, Any]:
    """For a map of messages."""
    return Codec(
        lambda values: {name: item.encode(value) for name, value in values.items()},
        lambda messages: {name: item.decode(message) for name, message in messages.items()},
    )
