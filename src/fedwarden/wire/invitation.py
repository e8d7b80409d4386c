"""The file that a coordinator sends to a site.

It is JSON in ASCII with short lines, so that neither line ends, an encoding nor the wrapping of an
e-mail changes what it says.
"""

import base64
import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from fedwarden.config.tls import Pem
from fedwarden.errors import InputError, LimitError, check_format

VERSION = 1
MAX_BYTES = 2**20
_VERSION_KEY = "fedwarden_invitation"
_PEM_FIELDS = ("authority", "certificate", "key")


@dataclass(frozen=True)
class Invitation:
    """Lets its holder ask one aggregator for one site's certificate."""

    site: str
    address: str
    expires: str
    """For the reader. The aggregator's own record decides."""
    authority: str
    """The PEM roots, one of which must have signed the aggregator's certificate."""
    certificate: str
    """Passes the aggregator's mutual TLS, and permits nothing but enrolment."""
    key: str = field(repr=False)
    """That certificate's key: the invitation's secret. It is not the site's key."""

    def digest(self) -> str:
        """The SHA-256 of all that it says, in base64."""
        content = json.dumps(self._fields(), sort_keys=True).encode()
        return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode()

    def fingerprint(self) -> str:
        """The start of the digest, for two people to compare."""
        return base64.urlsafe_b64decode(self.digest())[:10].hex("-", 2)

    def credentials(self) -> Pem:
        return Pem(self.authority.encode(), self.certificate.encode(), self.key.encode())

    def text(self) -> str:
        return json.dumps(self._fields() | {"checksum": self.digest()}, indent=1) + "\n"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"Cannot read the invitation {path}: {error.strerror}.") from error
        if len(data) > MAX_BYTES:
            raise LimitError(f"{path} is not an invitation: it is larger than 1 MiB.")
        advice = "Ask the coordinator to send the file again, as an attachment."
        try:
            fields = json.loads(data)
            check_format(fields[_VERSION_KEY], VERSION, f"The invitation {path}")
            pems = {name: "\n".join(fields[name]) + "\n" for name in _PEM_FIELDS}
            invitation = cls(fields["site"], fields["address"], fields["expires"], **pems)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise InputError(
                f"{path} is not an invitation, or it was altered or cut short. {advice}"
            ) from error
        if fields != json.loads(invitation.text()):
            raise InputError(
                f"The invitation {path} was altered: it does not match its checksum. {advice}"
            )
        return invitation

    def _fields(self) -> dict[str, object]:
        lines = {name: getattr(self, name).splitlines() for name in _PEM_FIELDS}
        return {_VERSION_KEY: VERSION} | asdict(self) | lines
