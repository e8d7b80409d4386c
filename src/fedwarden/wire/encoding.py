"""How a site turns its data into inputs and labels, which is compared when it joins."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fedwarden.v1 import encoding_pb2
from fedwarden.wire.codec import DICT, TUPLE, message_codec


@dataclass(frozen=True)
class Encoding:
    """A table schema's fingerprint, and the class names in order. What is empty is unknown."""

    schema: str = ""
    classes: tuple[str, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Others that all sites must share, such as `bit_depth`."""

    def __bool__(self) -> bool:
        return bool(self.schema or self.classes or self.settings)

    def beyond(self, other: "Encoding") -> "Encoding":
        """The part of it on which `other` says nothing."""
        rest = {name: value for name, value in self.settings.items() if name not in other.settings}
        if other.schema or other.classes:
            return Encoding(settings=rest)
        return Encoding(self.schema, self.classes, rest)

    def mismatch(self, other: "Encoding", whose: str) -> str:
        """Why a site with this encoding cannot train beside `other`, or nothing if it can."""
        if self.schema and other.schema and self.schema != other.schema:
            return (
                f"it encodes its rows by another schema ({self.schema:.16}) than {whose} "
                f"({other.schema:.16}). Use the same schema file at every site."
            )
        for label, (ours, theirs) in enumerate(zip(self.classes, other.classes, strict=False)):
            if ours != theirs:
                return (
                    f"its class {label} is {ours!r:.100}, and that of {whose} is {theirs!r:.100}. "
                    "Set worker.classes to the same list at every site."
                )
        for name, ours in sorted(self.settings.items()):
            if ours != (theirs := other.settings.get(name, ours)):
                return (
                    f"its {name!r:.100} is {ours!r:.100}, and that of {whose} is {theirs!r:.100}. "
                    "Give every site the same."
                )
        return ""


ENCODING = message_codec(Encoding, encoding_pb2.Encoding, classes=TUPLE, settings=DICT)
