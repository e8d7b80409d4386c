"""`fedwarden certs`: a certificate authority, and the certificates that it issues and revokes."""

from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer
from cryptography import x509

from fedwarden.config.locks import locked
from fedwarden.config.site_certificates import from_site_authority
from fedwarden.errors import InputError
from fedwarden.secure.sealing import SealingKey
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
def sealing_key(
    file: Annotated[Path, typer.Argument(help="The private key, which is made if it is missing.")],
) -> None:
    """Print the public half of a detector's key for secure aggregation, for the sites to pin."""
    print(SealingKey.at(file).public.hex())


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
    if (role, name).count(None) != (2 if cert else 0):
        raise InputError("Give ROLE and NAME, or --cert.")
    # Sites that joined by invitation have their certificates from the aggregator's own authority.
    folders = [folder, *([folder / "sites"] if (folder / "sites/ca.crt").exists() else [])]
    registries = [CertificateRegistry(each, CertificateAuthority.load(each)) for each in folders]
    with ExitStack() as stack:
        for each in folders:  # So that no renewal slips between the search and the revocation.
            stack.enter_context(locked(each))
        found = [_issuer(registries, cert)] if cert else []
        if role and name is not None:
            found = [(each, one) for each in registries for one in each.issued_to(role, name)]
        if not found:
            raise InputError(
                f"{folder} has no certificate of the {role} {name!r}: check the role and the id, "
                "or name the certificate's file with --cert."
            )
        kept = _issuer(registries, keep) if keep else None
        if not (found := [each for each in found if each != kept]):
            raise InputError(f"Nothing is left to revoke apart from {keep}.")
        for registry in registries:
            if own := {one for issuer, one in found if issuer is registry}:
                _revoke(registry, own)


def _issuer(
    registries: list[CertificateRegistry], path: Path
) -> tuple[CertificateRegistry, x509.Certificate]:
    """The certificate in a file, with the authority that issued it."""
    for registry in registries[1:]:
        with suppress(InputError):
            return registry, registry.load(path)
    return registries[0], registries[0].load(path)


def _revoke(registry: CertificateRegistry, certificates: set[x509.Certificate]) -> None:
    services = registry.revoke(certificates, datetime.now(UTC))
    print(f"Revoked {count(len(certificates), 'certificate')}, in {registry.list_file}.")
    for service in services:
        print(f"Copied the list to {service}, for the service that uses that folder.")
    if not from_site_authority(registry.authority.certificate):
        print("Copy it beside the ca.crt of every other service. None needs a restart.")
