"""How a site turns its data into inputs and labels, which is compared when it joins."""

from dataclasses import dataclass

from fedwarden.v1 import encoding_pb2
from fedwarden.wire.codec import TUPLE, message_codec


@dataclass(frozen=True)
class Encoding:
    """A table schema's fingerprint, and the class names in order. What is empty is unknown."""

    schema: str = ""
    classes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.schema or self.classes)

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
        return ""


ENCODING = message_codec(Encoding, encoding_pb2.Encoding, classes=TUPLE)
