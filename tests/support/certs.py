"""Certificates for tests, from the product's own authority."""

import itertools
from datetime import UTC, datetime, timedelta

from fedwarden_serving import Role
from fedwarden_serving.authority import CertificateAuthority


class Certs:
    """A new authority in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self._numbers = itertools.count()
        self._authority = CertificateAuthority.create(
            folder, now=datetime.now(UTC) - timedelta(9), days=99
        )

    def issue(self, name, role, federations=("default",), *, folder=None, expired=False):
        """A `TLS` for a holder. `federations=None` permits all, and `folder` renews in place."""
        folder = folder or self.folder / str(next(self._numbers))
        now = datetime.now(UTC) - timedelta(5 * expired)
        return self._authority.issue(folder, name, Role(role), federations, now=now, days=2)


def tls_table(tls):
    """As the `tls` table of a section."""
    return {"ca": str(tls.ca), "cert": str(tls.cert), "key": str(tls.key)}


def tls_variables(section, tls):
    """As the variables that set a section's `tls`."""
    prefix = f"FEDWARDEN_{section}__TLS__"
    return {f"{prefix}{key}".upper(): path for key, path in tls_table(tls).items()}
