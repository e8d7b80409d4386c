"""`fedwarden certs`: a certificate authority, and the certificates that it issues and revokes."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from fedwarden.errors import InputError
from fedwarden_operator.formatting import count
from fedwarden_serving.authority import CertificateAuthority
from fedwarden_serving.certificate_registry import CertificateRegistry
from fedwarden_serving.identity import Role

app = typer.Typer(
    help="Create the certificates for mutual TLS, and revoke them.", no_args_is_help=True
)

Folder = Annotated[Path, typer.Option("--dir", help="The certificate authority's folder.")]
Days = Annotated[int, typer.Option(min=1, max=36_500, help="For how many days it is valid.")]


@app.command()
def ca(folder: Folder = Path("certs"), days: Days = 3650) -> None:
    """Create a certificate authority: ca.crt, and its secret key ca.key."""
    CertificateAuthority.create(folder, now=datetime.now(UTC), days=days)
    print(f"Wrote {folder / 'ca.crt'} and {folder / 'ca.key'}. Keep the key secret.")


@app.command()
def issue(
    role: Annotated[Role, typer.Argument(help="The holder's role, which sets its permissions.")],
    name: Annotated[str, typer.Argument(help="The holder's id. A worker's is its client id.")],
    federation: Annotated[
        list[str] | None,
        typer.Option(help="A federation that it may use. Repeatable.", show_default="default"),
    ] = None,
    all_federations: Annotated[
        bool, typer.Option("--all-federations", help="Permit every federation.")
    ] = False,
    host: Annotated[
        list[str] | None,
        typer.Option(help="A service's DNS name or IP address, besides loopback. Repeatable."),
    ] = None,
    folder: Folder = Path("certs"),
    out: Annotated[
        Path | None, typer.Option(help="Where to write the files.", show_default="DIR/ROLE-NAME")
    ] = None,
    days: Days = 365,
) -> None:
    """Issue or renew a certificate: ca.crt, tls.crt and tls.key, in a folder for the holder."""
    if federation and all_federations:
        raise InputError("Give --federation or --all-federations, not both.")
    out = out or folder / f"{role}-{quote(name, safe='', errors='replace')}"
    federations = None if all_federations else federation or ["default"]
    registry = CertificateRegistry(folder, CertificateAuthority.load(folder))
    registry.keep(out / "tls.crt")
    registry.authority.issue(
        out, name, role, federations, host or (), now=datetime.now(UTC), days=days
    )
    registry.keep(out / "tls.crt")
    if role is Role.SERVICE:
        registry.hand_out(out)
    print(f"Wrote ca.crt, tls.crt and tls.key in {out}, for the {role} {name!r}.")


@app.command()
def revoke(
    role: Annotated[Role | None, typer.Argument(help="The holder's role.")] = None,
    name: Annotated[str | None, typer.Argument(help="The holder's id.")] = None,
    cert: Annotated[
        Path | None, typer.Option(help="Revoke just this certificate, in place of ROLE and NAME.")
    ] = None,
    keep: Annotated[
        Path | None, typer.Option(help="A certificate not to revoke, such as the holder's new one.")
    ] = None,
    folder: Folder = Path("certs"),
) -> None:
    """Revoke all of a holder's certificates by listing them in ca.crl, which services reload."""
    registry = CertificateRegistry(folder, CertificateAuthority.load(folder))
    if cert and role is None:
        found = {registry.load(cert)}
    elif role and name is not None and not cert:
        if not (found := registry.issued_to(role, name)):
            raise InputError(
                f"{folder} has no certificate of the {role} {name!r}: check the role and the id, "
                "or name the certificate's file with --cert."
            )
    else:
        raise InputError("Give ROLE and NAME, or --cert.")
    if keep and not (found := found - {registry.load(keep)}):
        raise InputError(f"Nothing is left to revoke apart from {keep}.")
    services = registry.revoke(found, datetime.now(UTC))
    print(f"Revoked {count(len(found), 'certificate')}, in {registry.list_file}.")
    for service in services:
        print(f"Copied the list to {service}, for the service that uses that folder.")
    print("Copy it beside the ca.crt of every other service. None needs a restart.")
