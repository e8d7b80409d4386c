"""What a site, or the detector, says of how its data is encoded."""

from collections.abc import Sequence

from fedwarden.data.fingerprint import encoding_fingerprint
from fedwarden.data.schema import TableSchema
from fedwarden.wire.encoding import Encoding


def encoding_of(schema: TableSchema | None, classes: Sequence[str] | None) -> Encoding:
    """Without a schema the names are sent, since a site may lack the last of the classes."""
    names = tuple(classes or ())
    fingerprint = encoding_fingerprint(schema, names)
    return Encoding(fingerprint) if schema or not fingerprint else Encoding(classes=names)
