"""A task's settings as messages: truth values, numbers, text, and lists of those."""

from collections.abc import Mapping
from typing import Any

from fedwarden.v1.aggregator_pb2 import ConfigList, ConfigValue

_FIELDS = {bool: "flag", int: "integer", float: "number", str: "text"}


def encode_config(config: Mapping[str, Any]) -> dict[str, ConfigValue]:
    return {name: _encode(value) for name, value in config.items()}


def decode_config(messages: Mapping[str, ConfigValue]) -> dict[str, Any]:
    """A message that holds no value gives None."""
    return {name: _decode(messages[name]) for name in sorted(messages)}


def _encode(value: Any) -> ConfigValue:
    if isinstance(value, list):
        return ConfigValue(list=ConfigList(items=map(_encode, value)))
    return ConfigValue(**{_FIELDS[type(value)]: value})


def _decode(message: ConfigValue) -> Any:
    kind = message.WhichOneof("kind")
    if kind == "list":
        return [_decode(item) for item in message.list.items]
    return getattr(message, kind) if kind else None
